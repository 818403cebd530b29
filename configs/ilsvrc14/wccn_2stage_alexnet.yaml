_BASE_: ../voc07/wccn_2stage_alexnet.yaml
DATASETS:
  TRAIN: ("ilsvrc_2014_loc_train",)
  TEST: ("ilsvrc_2014_loc_val",)
