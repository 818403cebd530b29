# WCCN's section 3.3: Fast R-CNN from the weak model's convolutions, fc6 and fc7. Set WSOD.PSEUDO_LABELS too.
_BASE_: fast_rcnn_vgg16.yaml
MODEL:
  WEIGHTS: weak/model_final.pth
