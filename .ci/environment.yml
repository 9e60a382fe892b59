# The formatters and linters that .ci/run uses.
name: temper-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-format=21.*
  - clang-tools=21.*
  - ruff
  - mypy
  - shellcheck
