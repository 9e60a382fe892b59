# The newest libtorch, from PyTorch's wheel, and what the programs need.
name: temper-newest
channels:
  - conda-forge
  - nodefaults
dependencies:
  - tomlplusplus
  - cli11
  - fmt
  - nlohmann_json
  - zlib
  - openssl
  - clangxx=20.*  # the wheel hands it to nvcc, which takes none later
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - python=3.12
  - pip
  - pip:
      - torch==2.16.*
