# The default recipe for a few steps on a tiny random backbone: it shows that everything runs, and learns nothing.
_BASE_: ../voc07/default.yaml
MODEL:
  BACKBONE:
    PRETRAINED: False
  TIMM:
    NAME: test_vit
  ROI_BOX_HEAD:
    FC_DIM: 32
SOLVER:
  MAX_ITER: 6
WSOD:
  LONG_SIDE: 128
  MAX_ZOOM: 1
  COLLAGES:
    COUNT: 4
    LONG_SIDE: 96
  REGIONS:
    LONG_SIDE: 128
  LOCATION:
    SOLVER:
      MAX_ITER: 4
  SEGMENTATION:
    SOLVER:
      MAX_ITER: 4
