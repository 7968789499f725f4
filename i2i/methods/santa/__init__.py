"""SANTA: shortest path regularisation (Xie et al., CVPR 2023)."""
