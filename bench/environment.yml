# The peers that the benchmarks run beside Temper. PyTorch is the build whose libtorch Temper links.
name: temper-peers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.13.*=cpu_mkl*
  - torchvision
  - numpy
  - pillow
  - safetensors
  - scipy
  - tqdm
  - visdom
  - pip
  - pip:
      - torchattacks==3.5.1
      - foolbox==3.3.4
      - pyautoattack==0.2.0
      - adv-lib==0.2.8
      - timm
