"""The smallest package that adds a method and a score to i2i."""
