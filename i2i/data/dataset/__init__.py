"""A stored data set: its shards, its splits, and each node's cache of it."""
