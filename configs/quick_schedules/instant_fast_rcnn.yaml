# Fast R-CNN for a few steps on a tiny random backbone.
_BASE_: ../voc07/fast_rcnn.yaml
MODEL:
  BACKBONE:
    PRETRAINED: False
  TIMM:
    NAME: test_vit
  ROI_BOX_HEAD:
    FC_DIM: 32
SOLVER:
  MAX_ITER: 4
WSOD:
  LONG_SIDE: 128
  MAX_ZOOM: 1
  REGIONS:
    LONG_SIDE: 128
