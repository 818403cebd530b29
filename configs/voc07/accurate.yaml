# The default recipe with several heads, whose mistakes partly cancel, and with mirror images at test.
_BASE_: default.yaml
WSOD:
  TEST_FLIP: True
  HEAD:
    COUNT: 3
