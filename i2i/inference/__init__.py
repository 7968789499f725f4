"""Model files, translation, and import from the authors' programs."""
