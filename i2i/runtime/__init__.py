"""What this machine has: its device, its memory and its compiler."""
