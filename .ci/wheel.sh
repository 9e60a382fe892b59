#!/usr/bin/env bash
# Without conda: builds the wheel from a git URL against the newest PyTorch, and tests it in a fresh
# virtual environment outside the checkout.
set -euo pipefail
# shellcheck source=cmake/environment.sh
source cmake/environment.sh
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

unset PYTHONDONTWRITEBYTECODE # each test process would compile PyTorch again
python3 -m venv user
quietly log user/bin/pip install --no-compile 'torch==2.16.*' torchvision pytest safetensors scipy tqdm
quietly log user/bin/pip install --no-deps torchattacks==3.5.1
(cd "$root" && .ci/cuda_sources.sh "$work"/user/lib/python3*/site-packages)
export PATH=$work/user/bin:$PATH
quietly log "$root/python/make-wheel" "git+file://$root" dist -C cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON
quietly log pip install dist/temper_robust-*+torch2.16-*manylinux*.whl
train-robust --version | grep -F '+oneDNN +codecs +libarchive +libcurl'
if ldd user/lib/python3*/site-packages/temper/_engine*.so | grep ' => /' |
  grep -vE "$work|lib(c|m|dl|rt|pthread|resolv|gomp|gcc_s|stdc\+\+)\.so"; then exit 1; fi
train-robust user/share/temper/recipes/quickstart.toml --nproc 2 --set optimizer.epochs=1
eval-robust runs/quickstart --attack pgd --eps 0.3 --limit 20 --save-png --min-clean 40% --output judged
ls judged/adversarial/*.png >/dev/null
cp -r "$root"/python/{tests,examples} .
pytest -q tests --junit-xml "$root/build/wheel.xml"
