# The papers' losses and seed rules on cached DINOv2 features, with nothing of ours. docs/model-zoo.md varies it.
_BASE_: ../Base-DINOv2.yaml
MODEL:
  META_ARCHITECTURE: WCCN
  ROI_HEADS:
    NMS_THRESH_TEST: 0.3
    NAME: MILROIHeads
  ROI_BOX_HEAD:
    NAME: ContextBoxEncoder
    POOLER_RESOLUTION: 6
    NUM_FC: 2
    FC_DIM: 512
DATASETS:
  TRAIN: ("voc_2007_train",)
  TEST: ("voc_2007_val",)
  PRECOMPUTED_PROPOSAL_TOPK_TRAIN: 300
SOLVER:
  EPOCHS: 1.0
WSOD:
  NESTED_PENALTY: 0.0
  STAGED: True
  LOCATION:
    HIDDEN: 0
  SEGMENTATION:
    NETWORK: mlp
