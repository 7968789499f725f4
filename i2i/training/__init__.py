"""One step for every method: precision, compilation, graphs, gradient averaging and state."""
