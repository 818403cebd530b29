# The default recipe with more spent on it.
_BASE_: default.yaml
SOLVER:
  EPOCHS: 6.0
WSOD:
  TEST_FLIP: True
