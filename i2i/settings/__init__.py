"""The settings of a run, and how they are read from recipes, YAML and flags."""
