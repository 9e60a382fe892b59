#!/usr/bin/env bash
# Without a GPU: everything compiles and links for CUDA, no kernel spills, and the result runs.
set -euo pipefail
export TEMPER_CUDA=1
tools=build/cuda/env/bin
kernels=build/cuda/lib/libtemper_kernels.so

./run tests --list-tags >/dev/null
./run train-robust --version | grep -F +CUDA
for target in sm_80.cubin sm_90.cubin sm_90a.cubin sm_90.ptx; do
  "$tools/cuobjdump" --list-elf --list-ptx "$kernels" | grep -F "$target"
done
nm --dynamic "$kernels" | grep -F cudnnBackendExecute
nm --dynamic --demangle build/cuda/lib/libtemper_dist.so | grep -F 'ProcessGroupNCCL::ProcessGroupNCCL' | cut -c -100

output=$(mktemp -d)
trap 'rm -r "$output"' EXIT
./run train-robust recipes/quickstart.toml --set device=cpu --set optimizer.epochs=1 --set "output=$output/run"
./run eval-robust "$output/run" --device cpu --attack pgd --limit 200 --min-clean 40% --min-robust 25% \
  --output "$output/evaluation"

build/cuda/env/bin/pip install --quiet --no-deps --no-compile --target "$output/oldest" 'torch==2.10.*'
.ci/cuda_sources.sh "$output/oldest"
