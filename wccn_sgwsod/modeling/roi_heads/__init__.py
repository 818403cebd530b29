"""Heads that score proposals and learn from tags."""
