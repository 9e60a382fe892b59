#!/usr/bin/env bash
# Builds Temper without warnings inside another project, with the oldest libtorch and the newest:
# .ci/embedding.sh oldest   GCC, conda-forge's libtorch and nothing else, by add_subdirectory
# .ci/embedding.sh newest   Clang and PyTorch's wheel, by FetchContent from a git URL,
#                           and then the quick start from that clone
set -euo pipefail
# shellcheck source=cmake/environment.sh
source cmake/environment.sh
build=$PWD/build/$1
ensure_environment ".ci/$1.yml" "$build/env"
export PATH=$build/env/bin:$PATH
flags=(-G Ninja -D CMAKE_COMPILE_WARNING_AS_ERROR=ON -D CMAKE_UNITY_BUILD=ON)
if [[ $1 == oldest ]]; then
  flags+=(-D "TEMPER_FOLDER=$PWD")
  flags+=(-D "CMAKE_PREFIX_PATH=$build/env" -D CMAKE_CXX_COMPILER=g++ -D CMAKE_C_COMPILER=gcc)
else
  flags+=(-D "TEMPER_GIT_URL=file://$PWD" -D "TEMPER_GIT_TAG=$(git rev-parse HEAD)")
  flags+=(-D CMAKE_CXX_COMPILER=clang++ -D CMAKE_C_COMPILER=clang)
  flags+=(-D "CMAKE_PREFIX_PATH=$build/env;$build/env/lib/python3.12/site-packages/torch")
  # The wheel's own CMake files ask for the toolkit.
  cuda=$PWD/build/cuda/env
  flags+=(-D TEMPER_WITH_CUDA=OFF -D "CMAKE_CUDA_COMPILER=$cuda/bin/nvcc")
  flags+=(-D "CMAKE_CUDA_HOST_COMPILER=$cuda/bin/x86_64-conda-linux-gnu-g++")
  flags+=(-D "CUDAToolkit_ROOT=$cuda/targets/x86_64-linux" -D "CUDA_TOOLKIT_ROOT_DIR=$cuda/targets/x86_64-linux")
fi
quietly "$build/log" cmake -S tests/embedding -B "$build" "${flags[@]}"
quietly "$build/log" cmake --build "$build" --parallel "$(nproc)"
"$build/embedding"
if [[ $1 == newest ]]; then
  "$build/_deps/temper-build/bin/train-robust" "$build/_deps/temper-src/recipes/quickstart.toml" \
    --nproc 2 --set "output=$build/quickstart" --overwrite
fi
