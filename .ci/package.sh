#!/usr/bin/env bash
# Unpacks CPack's archive elsewhere, puts the build tree out of reach, and uses the package as its
# users would.
set -euo pipefail
# shellcheck source=cmake/environment.sh
source cmake/environment.sh
root=$PWD
work=$(mktemp -d)
trap '[[ ! -d $root/build.away ]] || mv "$root/build.away" "$root/build"; rm -rf "$work"' EXIT

build/env/bin/cpack --config build/CPackConfig.cmake -B "$work/packed" >/dev/null
package="$work/moved here"
mkdir "$package" "$work/any folder"
tar -xf "$work"/packed/temper-*.tar.gz --strip-components 1 -C "$package"
if grep -rF "$root" "$package/lib/cmake"; then exit 1; fi
with_opencv "$work/env"
ensure_environment .ci/environment.yml "$work/lint"
mv build build.away
export PATH=$work/env/bin:$PATH
installed() { LD_LIBRARY_PATH=$work/env/lib "$@"; }
share=$package/share/temper
cd "$work/any folder"

installed "$package/bin/train-robust" "$share/recipes/quickstart.toml"
"$work/lint/bin/python" "$root/tests/read_events.py" runs/quickstart
installed "$package/bin/eval-robust" runs/quickstart --attack pgd --eps 0.3 --limit 20 --save-png \
  --min-clean 60% --output judged >/dev/null

cp -r "$root/tests/opencv" .
for example in "$share"/examples/* opencv; do
  for file in "$example"/*; do [[ $(wc -l <"$file") -lt 80 ]]; done
  quietly log cmake -S "$example" -B "$example/build" -G Ninja -D CMAKE_CXX_COMPILER=clang++ \
    -D CMAKE_C_COMPILER=clang -D "CMAKE_PREFIX_PATH=$package;$work/env" \
    -D "CMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
  quietly log cmake --build "$example/build"
done

installed opencv/build/mats
images=(judged/adversarial/*.png)
installed "$share/examples/attack_image/build/attack_image" runs/quickstart/best.safetensors \
  "${images[0]}" 0.25 result.png | tee out
grep -q 'back end: oneDNN' out
grep -q 'largest change 63/255' out

installed "$share/examples/own_loop/build/own_loop" | tee alone
installed "$share/examples/own_loop/build/own_loop" 3 | cmp - alone
grep -qE 'robust (5.|6.) of 64' alone

installed "$share/examples/train_and_evaluate/build/train_and_evaluate" | tee compared
grep -qE 'pgd-at: 1[3-9]. of 200' compared

installed "$package/bin/train-robust" "$share/examples/plugin/recipe.toml" --nproc 2 --set output=mine
grep -q '"pairing"' mine/metrics.jsonl
installed "$package/bin/eval-robust" mine --trust --attack fast,momentum --limit 100 --min-robust 30% >/dev/null
