_BASE_: ../voc07/wccn_2stage_alexnet.yaml
DATASETS:
  TRAIN: ("voc_2010_trainval",)
  TEST: ("voc_2010_test",)
