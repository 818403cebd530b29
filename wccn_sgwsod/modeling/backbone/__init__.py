"""Networks that turn pixels into one feature map."""
