"""Trains one set of settings, with its validations and checkpoints. It needs no Ray."""
