_BASE_: ../voc07/default.yaml
DATASETS:
  TRAIN: ("voc_2010_trainval",)
  TEST: ("voc_2010_test",)
