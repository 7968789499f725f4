"""Makes batches from a data set or from loose files."""
