# The formatters, linters and readers that .ci/run uses.
name: temper-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-format=22.*
  - clang-tools=22.*
  - clang=22.*  # the built-in headers that clang-tidy needs
  - ruff
  - mypy
  - shellcheck
  - tensorboard  # to read what train-robust writes
