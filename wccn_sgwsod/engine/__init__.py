"""Training: stages, the trainer, and run folders."""
