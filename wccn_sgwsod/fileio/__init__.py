"""Reading and writing files: images, data that must run no code, folders, and atomic writes."""
