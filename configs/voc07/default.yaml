# WCCN's location and segmentation stages, saliency-guided seeds, then the refinement branch.
_BASE_: ../Base-DINOv2.yaml
MODEL:
  META_ARCHITECTURE: WCCN
  ROI_HEADS:
    NAME: SeedROIHeads
  ROI_BOX_HEAD:
    NAME: ContextBoxEncoder
    POOLER_RESOLUTION: 6
    NUM_FC: 2
    FC_DIM: 512
WSOD:
  STAGED: True
  LABEL_SELECTION: voting
  TEST_VOTING: True
  LOCATION:
    HIDDEN: 0
    BORDER_LEVEL: 0.4
    BORDER_WEIGHT: 0.3
    POOLING: log_mean_exp
    SPREAD_SHARPNESS: 5.0
    TOKEN_SHARE: 0.33
  SEGMENTATION:
    ENABLED: True
    NETWORK: mlp
    LOSS: thresholds
    TOKEN_SHARE: 0.2
  SEEDS:
    RULE: soft_iou
    SNAP: True
    AVERAGE_BOXES: True
    MAX_INSTANCES: 40
  HEAD:
    MIRROR_FEATURES: True
    # These two act once the head is one with losses of its own.
    LOSS_WEIGHT: 0.1
    SAMPLES: 24
  COLLAGES:
    COUNT: 600
  REFINEMENT:
    ENABLED: True
    CLONE_PROBABILITY: 0.5
    PASTE_PROBABILITY: 0.5
    SECOND_LOOK: 100
