"""What i2i prints for people. It goes to standard error."""
