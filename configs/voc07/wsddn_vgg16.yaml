# WSDDN as SGWSOD's baseline: the row SGWSOD-SAL-SC of its Table 1.
_BASE_: ../Base-Papers.yaml
MODEL:
  META_ARCHITECTURE: WeakRCNN
  ROI_HEADS:
    NAME: WSDDNROIHeads
SOLVER:
  BASE_LR: 0.00001
  IMS_PER_BATCH: 1
  STEP_SHARES: (0.5,)
WSOD:
  # These act once the head is one that uses seeds.
  CLASSIFIER:
    ENABLED: True
  SEEDS:
    RULE: contrast
