# What python/run installs. PyTorch is the build whose libtorch Temper links.
name: temper-python
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.13.*=cpu_mkl*
  - pybind11
  - numpy
  - pillow
  - pytest
  - safetensors
  - scipy
  - torchvision
  - tqdm
  - pip
  - pip:
      - torchattacks==3.5.1
      - robustbench==1.1.1
      - transformers<5
      - huggingface_hub<1 # for the timm that robustbench pins
