#!/usr/bin/env bash
# tests/fuzz/run.sh [SECONDS [PARSER...]]: fuzzes each parser under ASan and UBSan, after a build
# of the sanitize preset. A finding lands in tests/fuzz/inputs, where the tests replay it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
seconds=${1:-180}
parsers=("${@:2}")
[[ $# -gt 1 ]] || mapfile -t parsers < <(ls tests/fuzz/inputs)
# An allocation that is too large throws, as it does without ASan.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=1024
export OMP_NUM_THREADS=1
for parser in "${parsers[@]}"; do
  corpus=build/sanitize/corpus/$parser
  mkdir -p "$corpus"
  TEMPER_PARSER=$parser build/sanitize/bin/fuzzer "$corpus" "tests/fuzz/inputs/$parser" \
    -max_total_time="$seconds" -timeout=20 -rss_limit_mb=4096 -malloc_limit_mb=1000000 \
    -artifact_prefix="tests/fuzz/inputs/$parser/"
done
