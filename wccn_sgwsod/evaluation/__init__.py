"""Scoring boxes against true ones. Nothing here is seen by training."""
