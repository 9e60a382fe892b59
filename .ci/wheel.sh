#!/usr/bin/env bash
# Without conda: builds the wheel from a git URL against the newest PyTorch, with the packages that
# docs/python.md names, and tests it in a fresh virtual environment outside the checkout.
set -euo pipefail
# shellcheck source=cmake/environment.sh
source cmake/environment.sh
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

read -ra packages <<<"$(grep -oP '^sudo apt install \K.*' "$root/docs/python.md")"
if ! dpkg --status "${packages[@]}" &>/dev/null; then
  as_root=()
  [[ $EUID -eq 0 ]] || as_root=(sudo)
  quietly log "${as_root[@]}" apt-get update
  quietly log "${as_root[@]}" apt-get install --yes --no-install-recommends "${packages[@]}"
fi

unset PYTHONDONTWRITEBYTECODE # each test process would compile PyTorch again
python3 -m venv user
quietly log user/bin/pip install --no-compile 'torch==2.16.*' torchvision pytest safetensors scipy tqdm
quietly log user/bin/pip install --no-deps torchattacks==3.5.1
(cd "$root" && .ci/cuda_sources.sh "$work"/user/lib/python3*/site-packages)
# The tools see that PyTorch, and leave nothing in the user's environment.
python3 -m venv builder
realpath user/lib/python3*/site-packages >"$(realpath builder/lib/python3*/site-packages)/user.pth"
quietly log builder/bin/pip install auditwheel patchelf
PATH=$work/builder/bin:$PATH quietly log "$root/python/make-wheel" "git+file://$root" dist \
  -C cmake.define.TEMPER_WITH_CUDA=OFF -C cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON
rm -r builder

quietly log user/bin/pip install dist/*.whl
export PATH=$work/user/bin:$PATH
train-robust --version | grep -F '+oneDNN +OpenCV +libarchive +libcurl'
if ldd user/lib/python3*/site-packages/temper/_engine*.so | grep -E '(dnnl|hwy|opencv|archive|curl|toml).* => (/usr)?/lib'; then exit 1; fi
train-robust user/share/temper/recipes/quickstart.toml --nproc 2 --set optimizer.epochs=1
eval-robust runs/quickstart --attack pgd --eps 0.3 --limit 20 --save-png --min-clean 40% --output judged
ls judged/adversarial/*.png >/dev/null
cp -r "$root"/python/{tests,examples} .
pytest -q tests --junit-xml "$root/build/wheel.xml"
