"""Pure tensor maths. Boxes are float32 XYXY. R counts boxes, C classes, T tags and D channels."""
