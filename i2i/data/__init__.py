"""Images: reading them, finding their domains, storing them as shards and drawing batches."""
