"""Single images: reading and writing their files, and preparing them for a network."""
