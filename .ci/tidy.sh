#!/usr/bin/env bash
# clang-tidy on one unity file for each target, since libtorch's headers take most of its time.
set -euo pipefail
tidy=$PWD/build/lint/bin/clang-tidy
export PATH=$PWD/build/env/bin:$PATH

cmake --preset default -B build/tidy -D CMAKE_UNITY_BUILD=ON >/dev/null 2>&1
grep -oP '"file": "\K[^"]+' build/tidy/compile_commands.json |
  xargs -d '\n' -P "$(nproc)" -n 1 "$tidy" --quiet --config-file .clang-tidy -p build/tidy

# What only a CUDA build compiles.
cuda=build/cuda/env
packages=$cuda/lib/python3.12/site-packages
flags=(-std=c++20 -DUSE_DISTRIBUTED -DUSE_C10D_NCCL -Ibuild/cuda/include
  --gcc-toolchain=build/env -isystem "$packages/torch/include" -isystem "$packages/nvidia/nccl/include"
  -isystem "$cuda/targets/x86_64-linux/include" -isystem "$cuda/targets/x86_64-linux/include/cccl")
"$tidy" --quiet kernels/cuda/runtime.cpp dist/c10d/nccl.cpp -- "${flags[@]}"
"$tidy" --quiet kernels/cuda/enqueue.cu -- "${flags[@]}" --cuda-host-only -Wno-unknown-cuda-version \
  "--cuda-path=$cuda"
