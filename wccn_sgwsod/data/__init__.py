"""From folders and tables to what a model takes: readers, the cache and the mapper."""
