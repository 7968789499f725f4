"""Searches a method's settings with Optuna. A runner decides where the trials run."""
