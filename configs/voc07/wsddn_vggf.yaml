# Set MODEL.BACKBONE.WEIGHTS to MatConvNet's imagenet-vgg-f.mat.
_BASE_: wsddn_vgg16.yaml
MODEL:
  BACKBONE:
    NAME: VGG-CNN-F
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 6
