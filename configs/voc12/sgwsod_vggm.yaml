_BASE_: ../voc07/sgwsod_vggm.yaml
DATASETS:
  TRAIN: ("voc_2012_trainval",)
  TEST: ("voc_2012_test",)
