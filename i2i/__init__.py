"""Folders of unpaired images in, tuned image-to-image models out."""
