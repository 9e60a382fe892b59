# What ./run installs for cards before Turing, and for drivers before 580. PyPI's wheels have no
# code for those cards, so libtorch is conda-forge's.
name: temper-cuda12
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.*=cuda129*
  - cuda-version=12.9
  - cudnn
  - nccl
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
      - nvidia-cudnn-frontend==1.18.0
