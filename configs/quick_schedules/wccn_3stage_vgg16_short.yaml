# Three-stage WCCN for a few minutes on a few hundred images: one small scale, few proposals and a higher rate.
_BASE_: ../voc07/wccn_3stage_vgg16.yaml
MODEL:
  BACKBONE:
    FREEZE_AT: 4
DATASETS:
  TEST: ("voc_2007_trainval",)
  PRECOMPUTED_PROPOSAL_TOPK_TRAIN: 150
  PRECOMPUTED_PROPOSAL_TOPK_TEST: 150
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  BASE_LR: 0.001
  IMS_PER_BATCH: 4
  IMS_PER_PASS: 0
  EPOCHS: 3.0
  STEP_SHARES: (0.8,)
  MAX_GRADIENT_NORM: 50.0
  CHECKPOINT_PERIOD: 5000
WSOD:
  LONG_SIDE: 320
  TRAIN_LONG_SIDES: ()
  TEST_LONG_SIDES: ()
  TEST_FLIP: False
