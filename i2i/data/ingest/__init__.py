"""Turns folders, archives and tables of images into a stored data set."""
