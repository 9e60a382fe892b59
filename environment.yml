# What ./run installs to build, test and run Temper on a CPU.
name: temper
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.13.*=cpu_mkl*
  - onednn=3.*=omp*
  - libhwy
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
  - clangxx=21.*
  - lld=21.*
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
