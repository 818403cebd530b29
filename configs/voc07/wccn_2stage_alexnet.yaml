_BASE_: wccn_2stage_vgg16.yaml
MODEL:
  BACKBONE:
    NAME: AlexNet
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 6
