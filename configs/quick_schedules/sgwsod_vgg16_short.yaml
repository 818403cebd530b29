# SGWSOD on the same short schedule as WSDDN.
_BASE_: wsddn_vgg16_short.yaml
MODEL:
  ROI_HEADS:
    NAME: SaliencyROIHeads
WSOD:
  CLASSIFIER:
    LONG_SIDES: (256,)
    SOLVER:
      IMS_PER_BATCH: 4
      MAX_ITER: 100
