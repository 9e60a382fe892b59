#!/usr/bin/env bash
# clang-tidy on one unity file for each target, since libtorch's headers take most of its time.
set -euo pipefail
# shellcheck source=cmake/environment.sh
source cmake/environment.sh
tidy=$PWD/build/lint/bin/clang-tidy
export PATH=$PWD/build/env/bin:$PATH

cmake --preset default -B build/tidy -D CMAKE_UNITY_BUILD=ON -D TEMPER_FUZZ=ON \
  -D TEMPER_BUILD_PYTHON=ON -D "Python_EXECUTABLE=$PWD/build/python-env/bin/python" >/dev/null 2>&1
grep -oP '"file": "\K[^"]+' build/tidy/compile_commands.json |
  xargs -d '\n' -P "$(nproc)" -n 1 "$tidy" --quiet --config-file .clang-tidy -p build/tidy

# The examples are projects of their own, and borrow the flags of a file in this one.
with_opencv "$PWD/build/opencv"
opencv=(build/opencv/include/opencv*)
printf '%s\n' examples/*/*.cpp tests/opencv/*.cpp |
  xargs -P "$(nproc)" -n 1 "$tidy" --quiet -p build/tidy --extra-arg="-isystem$PWD/${opencv[0]}"

# What only a CUDA build compiles.
cuda=build/cuda/env
packages=$cuda/lib/python3.12/site-packages
toolkit=$cuda/targets/x86_64-linux/include
flags=(-std=c++20 -DUSE_DISTRIBUTED -DUSE_C10D_NCCL -Ibuild/cuda/include --gcc-toolchain="$cuda")
for folder in "$packages"/{torch/include{,/torch/csrc/api/include},include,nvidia/{nccl,cudnn}/include} "$toolkit"{,/cccl}; do
  flags+=(-isystem "$folder")
done
printf '%s\n' kernels/cuda/{runtime,cudnn_plans}.cpp dist/c10d/nccl.cpp |
  xargs -P "$(nproc)" -I {} "$tidy" --quiet {} -- "${flags[@]}"
"$tidy" --quiet bench/profiler/kernel_times.cpp -- "${flags[@]}" -isystem "$packages/nvidia/cu13/include"
# Clang includes a header of cuRAND's by itself, which has a function named temper.
"$tidy" --quiet kernels/cuda/enqueue.cu kernels/hopper/implicit_gemm.cu -- "${flags[@]}" \
  --cuda-host-only "--cuda-path=$cuda" -Wno-unknown-cuda-version -DCURAND_MTGP32_KERNEL_H
