"""What a sweep has stored. Reading it needs neither Ray nor torch, and changes no global state."""
