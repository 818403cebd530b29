"""Using a trained model: detections, pseudo labels and pictures."""
