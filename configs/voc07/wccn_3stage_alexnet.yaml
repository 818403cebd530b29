_BASE_: wccn_3stage_vgg16.yaml
MODEL:
  BACKBONE:
    NAME: AlexNet
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 6
