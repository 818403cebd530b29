"""Whole models: images and tags in, losses or detections out."""
