#!/usr/bin/env bash
# cuda_sources.sh PACKAGES: compiles what only a CUDA build compiles against the PyTorch in that folder
# of Python packages, and checks that its libraries define all that those sources take from them.
set -euo pipefail
packages=$1
env=$PWD/build/cuda/env
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

flags=(-std=c++20 -DUSE_DISTRIBUTED -DUSE_C10D_NCCL -Ibuild/cuda/include)
# A wheel that was installed without its dependencies borrows the headers of the CUDA build's.
for folder in "$packages"/torch/include{,/torch/csrc/api/include} \
  {"$packages","$env/lib/python3.12/site-packages"}/{include,nvidia/{nccl,cudnn}/include} \
  "$env"/targets/x86_64-linux/include{,/cccl}; do
  flags+=(-isystem "$folder")
done
compiler=$env/bin/x86_64-conda-linux-gnu-g++
for source in kernels/cuda/{runtime,cudnn_plans}.cpp dist/c10d/nccl.cpp; do
  "$compiler" "${flags[@]}" -Wall -Wextra -Werror -c "$source" -o "$work/$(basename "$source").o"
done
# PyTorch matters only to nvcc's front end, and the CUDA build has generated the code.
for source in kernels/cuda/enqueue.cu kernels/hopper/implicit_gemm.cu; do
  "$env/bin/nvcc" -ccbin "$compiler" "${flags[@]}" -arch=sm_90a --expt-relaxed-constexpr \
    --fdevice-syntax-only --fatbin "$source" -o "$work/unused"
done

names() { nm --format=just-symbols --without-symbol-versions "$@" | LC_ALL=C sort -u; }
names --undefined-only "$work"/*.o | grep -E '^_Z[A-Z]*(2at|3c10|4c10d)' >"$work/needed"
names --dynamic --defined-only "$packages"/torch/lib/lib{c10,torch}*.so >"$work/defined"
if LC_ALL=C comm -23 "$work/needed" "$work/defined" | c++filt | grep .; then exit 1; fi
