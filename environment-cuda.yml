# What ./run installs to build, test and run Temper with CUDA 13. libtorch, cuDNN and NCCL come
# with PyTorch's wheel, whose CUDA version the compiler has to share.
name: temper-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cuobjdump
  - cuda-libraries-dev
  - cuda-nvtx-dev
  - gxx_linux-64=14.*
  - sysroot_linux-64=2.28
  - libjpeg-turbo
  - libpng
  - libtiff
  - leptonica
  - tomlplusplus
  - cli11
  - fmt
  - nlohmann_json
  - zlib
  - openssl
  - libarchive
  - libcurl
  - catch2=3.*
  - cmake>=3.25
  - ninja
  - ccache
  - python=3.12
  - pip
  - pip:
      - torch==2.11.0
      - torchvision==0.26.0
      - nvidia-cudnn-frontend==1.18.0
      - safetensors
      - scipy
      - tqdm
