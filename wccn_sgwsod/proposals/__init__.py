"""Object proposals from trees of merged superpixels. S counts superpixels, E the borders between them."""
