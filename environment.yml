name: wccn_sgwsod
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2 0.6.* cpu*
  - pytorch=2.10
  - torchvision
  - timm>=1.0.27
  - numba
  - py-opencv=4.13
  - scipy
  - pip
  - safetensors
  - tqdm
  - platformdirs
  - filelock
  - openpyxl
