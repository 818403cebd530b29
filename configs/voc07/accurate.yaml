# The default recipe with several heads, whose mistakes partly cancel.
_BASE_: default.yaml
WSOD:
  HEAD:
    COUNT: 5
