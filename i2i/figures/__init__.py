"""Pictures of a model's outputs, and charts of its scores."""
