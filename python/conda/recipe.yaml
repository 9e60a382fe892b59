# The Python package and both programs, for conda-forge's PyTorch on a CPU.
#   rattler-build build --recipe python/conda
package:
  name: temper-robust
  version: 0.3.0

source:
  path: ../..

build:
  script: CMAKE_GENERATOR=Ninja $PYTHON -m pip install . --no-build-isolation --no-deps --verbose
  python:
    entry_points:
      - train-robust = temper.__main__:train_robust
      - eval-robust = temper.__main__:eval_robust

requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64 2.28.*
    - cmake >=3.25
    - ninja
  host:
    - python 3.12.*
    - pip
    - scikit-build-core >=1.1
    - pytorch 2.13.* cpu_mkl*
    - libtorch 2.13.* cpu_mkl*
    - pybind11
    - onednn 3.* omp*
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
  run:
    - python
    - numpy
    - pytorch 2.13.*
    - onednn 3.* omp*

tests:
  - script:
      - train-robust "$CONDA_PREFIX/share/temper/recipes/quickstart.toml" --set optimizer.epochs=1
      - eval-robust runs/quickstart --attack pgd --limit 20 --min-clean 40%

about:
  summary: Fast adversarial attacks, training and robustness evaluation for PyTorch models
  license: MIT
  license_file: LICENSE
