"""The steps of bench/gpu run that time Temper beside a peer, alone on the card."""

import importlib
import tempfile
from pathlib import Path

from contest import Contestant, machine, race, write_inputs
from gpu_checks import Rows
from gpu_profile import busy_share_of_epoch

OVER_SHIPPED = {"preact-resnet-18": 4, "wrn-34-10": 2.5}


def compare(peer: Contestant, ours: Contestant, work: str, arch: str, target: float) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder) / "inputs.safetensors"
        write_inputs(inputs, arch, 128, contested=True, device="cuda")
        workers = [each.start([work, str(inputs), arch, "cuda"], 1) for each in (peer, ours)]
        race([peer, ours], workers, rounds=3, calls=10 if arch == "preact-resnet-18" else 3)
    print(machine("cuda", 1))
    for each in (peer, ours):
        print(
            f"{each.peer}: {each.timing} s, {each.gpu_megabytes:.0f} MB, result {each.result:.3f}"
        )
    yield f"speed over {peer.peer}", peer.typical / ours.typical, target
    if peer.peer == "pytorch":
        yield "the plain loop's memory over Temper's", peer.gpu_megabytes / ours.gpu_megabytes, 1


def shipped_tool(work: str) -> Contestant:
    return Contestant("torchattacks" if work == "pgd" else "pytorch")


def beside_defaults(work: str, arch: str) -> Rows:
    """In float32 with TF32, as a Python script and an evaluation compute."""
    ours = Contestant("temper-python" if work == "pgd" else "temper")
    return compare(shipped_tool(work), ours, work, arch, 1.8)


def beside_shipped(work: str, arch: str) -> Rows:
    return compare(shipped_tool(work), Contestant("temper", "bf16"), work, arch, OVER_SHIPPED[arch])


def beside_expert(work: str, arch: str) -> Rows:
    return compare(Contestant("expert", "bf16"), Contestant("temper", "bf16"), work, arch, 1.25)


def own_methods() -> Rows:
    for work, _against, speed, target in importlib.import_module("own_methods").rows("cuda", 20):
        yield work, speed, target


def busy_share() -> Rows:
    yield "share of an epoch that the GPU is busy", busy_share_of_epoch(), 0.95


def smoothing_draws() -> Rows:
    draw_speed = importlib.import_module("smoothing").draw_speed
    yield "a draw's speed", draw_speed("cuda", "preact-resnet-18", 100_000, 1000, 2), 2
