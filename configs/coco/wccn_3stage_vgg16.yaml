_BASE_: ../voc07/wccn_3stage_vgg16.yaml
DATASETS:
  TRAIN: ("coco_2017_train",)
  TEST: ("coco_2017_val",)
