"""The methods. Each has its own folder, and `registry` finds them by name."""
