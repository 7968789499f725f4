"""Model folders: their card and weights, and conversion from and to other formats."""
