_BASE_: ../voc07/wccn_3stage_vgg16.yaml
DATASETS:
  TRAIN: ("ilsvrc_2013_det_train",)
  TEST: ("ilsvrc_2013_det_val",)
