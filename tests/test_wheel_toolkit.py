"""How a build by pip chooses its nvcc, with stand-ins for nvcc and for conda-forge."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def choose(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "python/wheel")
    monkeypatch.setenv("PATH", str(tmp_path / "own/bin"))
    monkeypatch.delenv("CUDA_HOME", raising=False)
    toolkit = importlib.import_module("toolkit")

    def install(folder, release, status=0):
        (folder / "bin").mkdir(parents=True)
        (folder / "bin/nvcc").write_text(f"#!/bin/sh\necho release {release},\nexit {status}")
        (folder / "bin/nvcc").chmod(0o755)

    def run(own, cards=(), online=True, required=False):
        def fetch(packages, prefix):
            if not online:
                raise OSError("offline")
            assert "cuda-version 13.0.*" in packages
            install(prefix, "13.0")

        monkeypatch.setattr(toolkit, "fetch", fetch)
        if own:
            install(tmp_path / "own", *own)
        torch = toolkit.PyTorch("", str(tmp_path / "torch"), "2.16", "13.0", list(cards))
        nvcc = toolkit.choose(torch, "g++", tmp_path, required)
        return nvcc and Path(nvcc).parents[1].name

    return run


@pytest.mark.parametrize(
    "own, cards, online, chosen",
    [
        (["13.2"], [], True, "own"),
        (["12.9"], [], True, None),
        (["13.0", 1], [], True, None),
        (["12.9"], ["9.0"], True, "cuda"),
        (["13.0", 1], ["9.0"], True, "cuda"),
        (None, ["9.0"], False, None),
    ],
)
def test_a_toolkit_that_does_not_fit_never_stops_the_build(choose, own, cards, online, chosen):
    assert choose(own, cards, online) == chosen


def test_required_kernels_do_stop_it(choose):
    with pytest.raises(SystemExit, match="nvcc of CUDA 13.0, but there is no nvcc.*offline"):
        choose(None, online=False, required=True)
