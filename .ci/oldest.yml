# The oldest libtorch that Temper supports, and nothing else that it could use.
name: temper-oldest
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.*=cpu_mkl*
  - gxx=14.*
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
