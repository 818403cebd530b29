# Detectron2's Fast R-CNN on pseudo labels: set WSOD.PSEUDO_LABELS. It shares the default recipe's cache.
_BASE_: ../Base-DINOv2.yaml
MODEL:
  META_ARCHITECTURE: GeneralizedRCNN
  ROI_HEADS:
    NAME: StandardROIHeads
    BATCH_SIZE_PER_IMAGE: 160
    POSITIVE_FRACTION: 0.125
    SCORE_THRESH_TEST: 0.001  # the stock head suppresses all classes at once, which takes long on many boxes
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    POOLER_TYPE: ROIAlignV2
    POOLER_RESOLUTION: 5
    POOLER_SAMPLING_RATIO: 1
    NUM_FC: 2
    FC_DIM: 512
    CLS_AGNOSTIC_BBOX_REG: True
DATASETS:
  PRECOMPUTED_PROPOSAL_TOPK_TRAIN: 600
  PRECOMPUTED_PROPOSAL_TOPK_TEST: 600
SOLVER:
  BASE_LR: 0.0002
  EPOCHS: 4.0
WSOD:
  PSEUDO_LABEL_THRESHOLD: 0.75
  HEAD:
    MIRROR_FEATURES: True
