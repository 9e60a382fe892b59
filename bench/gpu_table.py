"""Run the tests and the benchmarks on a GPU, and print one table. bench/gpu calls this.

On a CPU it is a rehearsal with tiny models, whose figures mean nothing.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from contest import PROGRAMS, Contestant, Task, compete_on_random_inputs, machine

Row = tuple[str, float, float]
SECONDS_FOR_TESTS = 270


def test_rows(device: str) -> Iterator[Row]:
    """Most of the suite's time goes into starting processes, so parts of it run side by side."""
    parts = max(1, len(os.sched_getaffinity(0)) // 2)
    environment = os.environ | {"TEMPER_TEST_DEVICE": device, "OMP_NUM_THREADS": "2"}
    command = ["timeout", str(SECONDS_FOR_TESTS * (1 if device == "cuda" else 4))]
    command += [str(PROGRAMS / "tests"), "--order=decl", f"--shard-count={parts}"]
    with tempfile.TemporaryFile("w+") as log:
        running = [
            subprocess.Popen([*command, f"--shard-index={part}"], env=environment, stdout=log)
            for part in range(parts)
        ]
        passed = sum(process.wait() == 0 for process in running)
        log.seek(0)
        print(log.read(), file=sys.stderr)
    yield "parts of the test suite that pass", passed, parts


def speed_rows(device: str) -> Iterator[Row]:
    real = device == "cuda"
    batch, rounds = (128, 5) if real else (4, 1)

    def race(work: str, arch: str, *contestants: Contestant) -> list[Contestant]:
        compete_on_random_inputs(list(contestants), Task(work, arch, batch, device), 2, rounds)
        return list(contestants)

    (step,) = race("bandwidth", "wrn-10-1", Contestant("temper"))
    yield "step kernel: share of copy bandwidth", step.result, 0.8
    archs = ["preact-resnet-18", "wrn-34-10"] if real else ["wrn-10-1"]
    plain, ours = race("trades", archs[0], Contestant("pytorch"), Contestant("temper", "bf16"))
    yield f"TRADES steps, {archs[0]}: speed over plain fp32", plain.typical / ours.typical, 3
    for arch in archs:
        peers = Contestant("torchattacks"), Contestant("compiled", "bf16")
        shipped, tuned, ours = race("pgd", arch, *peers, Contestant("temper", "bf16"))
        yield f"PGD-10, {arch}: speed over torchattacks", shipped.typical / ours.typical, 3
        yield f"PGD-10, {arch}: speed over compiled bf16", tuned.typical / ours.typical, 1.3


def main() -> None:
    device = sys.argv[1]
    started = time.monotonic()
    rows = list(test_rows(device))
    try:
        rows.extend(speed_rows(device))
    finally:  # a late failure loses no figure
        print(f"{machine(device, 2)}; {time.monotonic() - started:.0f} s\n")
        print("| | measured | target | met |\n|---|---|---|---|")
        for name, value, target in rows:
            print(f"| {name} | {value:.3g} | {target} | {'yes' if value >= target else 'no'} |")
    judged = rows if device == "cuda" else rows[:1]
    sys.exit(any(value < target for _, value, target in judged))


if __name__ == "__main__":
    main()
