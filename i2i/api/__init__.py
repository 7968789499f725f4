"""What `import i2i` offers."""
