# Three-stage WCCN for a few minutes on a few hundred images: frozen convolutions, one small scale,
# and AdamW, since SGD does not train the new location net in so few steps.
_BASE_: ../voc07/wccn_3stage_vgg16.yaml
INPUT:
  RANDOM_FLIP: none
DATASETS:
  TEST: ("voc_2007_trainval",)
  PRECOMPUTED_PROPOSAL_TOPK_TRAIN: 150
  PRECOMPUTED_PROPOSAL_TOPK_TEST: 150
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.00005
  IMS_PER_BATCH: 4
  IMS_PER_PASS: 0
  EPOCHS: 2.5
  STEP_SHARES: (0.8,)
  CHECKPOINT_PERIOD: 5000
WSOD:
  FROZEN_BACKBONE: True
  LONG_SIDE: 320
  TRAIN_LONG_SIDES: ()
  TEST_LONG_SIDES: ()
  TEST_FLIP: False
  # After so few steps the maps are narrow.
  SEEDS:
    THRESHOLD: 0.05
