# libtorch turns this into nvcc's targets, and would otherwise look for a GPU to choose them.
if(NOT DEFINED TORCH_CUDA_ARCH_LIST AND NOT DEFINED ENV{TORCH_CUDA_ARCH_LIST})
  set(TORCH_CUDA_ARCH_LIST "8.0;9.0+PTX")
endif()
find_package(Torch 2.10 REQUIRED)
find_package(Threads REQUIRED)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

find_package(dnnl CONFIG QUIET)
find_package(hwy CONFIG QUIET)
find_package(OpenCV QUIET COMPONENTS core imgcodecs)
find_package(Catch2 3 QUIET)

include(CMakeDependentOption)
cmake_dependent_option(TEMPER_WITH_CUDA "Kernels for NVIDIA GPUs, and NCCL" ON "TARGET torch_cuda" OFF)
cmake_dependent_option(TEMPER_WITH_ONEDNN "Tuned CPU back end" ON "dnnl_FOUND;hwy_FOUND" OFF)
cmake_dependent_option(TEMPER_WITH_OPENCV "Read image files" ON OpenCV_FOUND OFF)
cmake_dependent_option(TEMPER_BUILD_TESTS "Tests and benchmarks" ON
                       "Catch2_FOUND;PROJECT_IS_TOP_LEVEL" OFF)
