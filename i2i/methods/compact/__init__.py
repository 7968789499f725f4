"""The compact networks of the `fast` recipe, and what both methods do to train them."""
