"""What people read: sample grids, model cards, tables and progress."""
