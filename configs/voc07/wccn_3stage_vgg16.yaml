# WCCN's three-stage cascade (Eq. 4): a segmentation net comes between the location net and MIL.
_BASE_: wccn_2stage_vgg16.yaml
WSOD:
  SEGMENTATION:
    ENABLED: True
