"""What pip calls: scikit-build-core, told which PyTorch, libraries and nvcc to build with.

TEMPER_CUDA=1 requires the CUDA kernels, and 0 leaves them out. TEMPER_FETCH_ALL=1 takes no library
from the system.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import toolkit
from conda_forge import fetch
from scikit_build_core import build
from target import users_pytorch

Settings = dict[str, Any] | None
COMPILER = os.environ.get("CXX") or "g++"
CUDA = os.environ.get("TEMPER_CUDA", "")
ON_DEBIAN = "On Debian and Ubuntu, this supplies it:\n  sudo apt install"

build_sdist = build.build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel


def check_tools() -> None:
    header = Path(sysconfig.get_path("include"), "Python.h")
    for name in "TEMPER_CUDA", "TEMPER_FETCH_ALL":
        if os.environ.get(name, "") not in ("", "0", "1"):
            sys.exit(f"{name} is '{os.environ[name]}', but must be 0 or 1.")
    if not shutil.which(COMPILER) and COMPILER != "g++":
        sys.exit(f"CXX is '{COMPILER}', but must name one program, a C++ compiler.")
    if not shutil.which(COMPILER) or not header.exists():
        sys.exit(f"Temper needs a C++ compiler and Python's headers. {ON_DEBIAN} g++ python3-dev")
    trial = "#if __GNUC__ < 12 && !__clang__\n#error\n#endif"
    if subprocess.run([COMPILER, "-E", "-"], input=trial.encode(), capture_output=True).returncode:
        sys.exit(f"Temper needs GCC 12 or later, named by CXX. {ON_DEBIAN} g++-12")
    if CUDA == "1" and not users_pytorch().cuda:
        sys.exit("TEMPER_CUDA=1 needs a PyTorch for CUDA.")


def may_use_cuda(settings: Settings) -> bool:
    torch = users_pytorch()
    declined = CUDA == "0" or (settings or {}).get("cmake.define.TEMPER_WITH_CUDA") == "OFF"
    return bool(
        not declined and torch.cuda and (CUDA or torch.cards or toolkit.installed_nvcc(torch))
    )


def supply_libraries(work: Path) -> None:
    probe = ["cmake", "-S", "python/wheel/probe", "-B", str(work / "probe"), "-G", "Ninja"]
    probe += [f"-DCMAKE_PREFIX_PATH={users_pytorch().prefix}", f"-DCMAKE_CXX_COMPILER={COMPILER}"]
    probe += [f"-DTEMPER_FETCH_ALL={os.environ.get('TEMPER_FETCH_ALL', 0)}"]
    subprocess.run(probe, check=True)
    missing = (work / "probe/missing").read_text().splitlines()
    try:
        if missing:
            fetch(missing, work / "libraries")
    except OSError as error:
        packages = " ".join(f"'{package}'" for package in missing)
        sys.exit(
            f"Temper could not fetch the libraries that this system lacks: {error}\n"
            f"In a conda environment, this supplies all:\n  conda install -c conda-forge {packages}"
        )


def prepared(hook: Callable[..., str]) -> Callable[..., str]:
    def run(folder: str, config_settings: Settings = None, metadata_directory: Any = None) -> str:
        check_tools()
        torch = users_pytorch()
        with tempfile.TemporaryDirectory() as name:
            work = Path(name).resolve()
            supply_libraries(work)
            defines = {
                "CMAKE_CXX_COMPILER": COMPILER,
                "TEMPER_FETCHED": str(work / "libraries"),
                "TEMPER_USERS_PREFIX": torch.prefix,
                "TEMPER_TORCH_FOLDER": torch.folder,
                "TEMPER_TORCH_RELEASE": torch.release,
                "TEMPER_TORCH_CUDA": torch.cuda,
            }
            if may_use_cuda(config_settings) and (
                nvcc := toolkit.choose(torch, COMPILER, work, required=CUDA == "1")
            ):
                defines["CMAKE_CUDA_COMPILER"] = nvcc
                defines["CMAKE_CUDA_HOST_COMPILER"] = COMPILER
                defines["CMAKE_CUDA_FLAGS"] = toolkit.targets(torch)
                # cuDNN's front end is among the build's own packages.
                defines["CMAKE_INCLUDE_PATH"] = ";".join(f"{place}/include" for place in sys.path)
            own = {f"cmake.define.{key}": value for key, value in defines.items()}
            return hook(folder, own | (config_settings or {}), metadata_directory)

    return run


build_wheel = prepared(build.build_wheel)
build_editable = prepared(build.build_editable)


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    check_tools()
    # Later releases need much else. Without it, the highest level is `graphs`.
    frontend = ["nvidia-cudnn-frontend==1.18.0; python_version < '3.15'"]
    return frontend * may_use_cuda(config_settings)


get_requires_for_build_editable = get_requires_for_build_wheel


class Version:
    """A wheel's version says which PyTorch it fits, as in 0.3.0+torch2.16.cu13."""

    def build_state(self, state: str) -> None:
        self.is_source = state == "sdist"

    def dynamic_metadata(self, settings: object, project: object) -> Mapping[str, str]:
        version = re.findall(r"Temper VERSION ([\d.]+)", Path("CMakeLists.txt").read_text())[0]
        if not self.is_source:
            torch = users_pytorch()
            version += f"+torch{torch.release}" + f".cu{torch.cuda.split('.')[0]}" * (CUDA == "1")
        return {"version": version}
