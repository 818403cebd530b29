# WCCN's two-stage cascade (Eq. 2): the location net, then MIL over the 10 proposals that overlap each mask most.
_BASE_: ../Base-Papers.yaml
MODEL:
  META_ARCHITECTURE: WCCN
  ROI_HEADS:
    NAME: MILROIHeads
SOLVER:
  BASE_LR: 0.0001
  IMS_PER_BATCH: 100
  CHECKPOINT_PERIOD: 50
WSOD:
  REGIONS:
    METHOD: edgeboxes
