# The row SGWSOD-SAL of Table 1: the seeds' classification loss without the saliency sub-network.
_BASE_: sgwsod_vgg16.yaml
WSOD:
  SALIENCY:
    SUBNETWORK: False
