_BASE_: ../voc07/wccn_3stage_vgg16.yaml
DATASETS:
  TRAIN: ("voc_2010_trainval",)
  TEST: ("voc_2010_test",)
