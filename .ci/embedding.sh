#!/usr/bin/env bash
# Builds Temper without warnings inside another project, by FetchContent from a git URL, with GCC,
# the oldest libtorch and nothing else.
set -euo pipefail
# shellcheck source=cmake/environment.sh
source cmake/environment.sh
build=$PWD/build/oldest
ensure_environment .ci/oldest.yml "$build/env"
export PATH=$build/env/bin:$PATH
quietly "$build/log" cmake -S tests/embedding -B "$build" -G Ninja \
  -D CMAKE_COMPILE_WARNING_AS_ERROR=ON -D CMAKE_UNITY_BUILD=ON \
  -D "TEMPER_GIT_URL=file://$PWD" -D "TEMPER_GIT_TAG=$(git rev-parse HEAD)" \
  -D "CMAKE_PREFIX_PATH=$build/env" -D CMAKE_CXX_COMPILER=g++ -D CMAKE_C_COMPILER=gcc
quietly "$build/log" cmake --build "$build" --parallel "$(nproc)"
"$build/embedding" | grep -E 'robust (5.|6.) of 64'
