# Set MODEL.BACKBONE.WEIGHTS to MatConvNet's imagenet-vgg-m-1024.mat.
_BASE_: sgwsod_vgg16.yaml
MODEL:
  BACKBONE:
    NAME: VGG-CNN-M-1024
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 6
