_BASE_: ../voc07/default.yaml
DATASETS:
  TRAIN: ("coco_2017_train",)
  TEST: ("coco_2017_val",)
