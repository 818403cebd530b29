_BASE_: ../voc07/wccn_3stage_alexnet.yaml
DATASETS:
  TRAIN: ("voc_2012_trainval",)
  TEST: ("voc_2012_test",)
