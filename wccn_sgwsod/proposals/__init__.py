"""Object proposals, made here or imported. S counts superpixels, E the borders between them."""
