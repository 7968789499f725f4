"""Files in a folder or an object store, and on the web."""
