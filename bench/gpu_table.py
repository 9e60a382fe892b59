"""Run one part of the tests and benchmarks on a GPU, and print the table of all parts so far.

A part takes ten minutes at most. Each of its steps has a process, a timeout and a log of its own,
and writes its figures as it finds them. A step that has ended well before is not run again.
"""

import argparse
import contextlib
import importlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpu_parts import PARTS, Part, Step

PART_SECONDS = 570
ENDED = "the step ends well"
table_lock = threading.Lock()


def record(file: Path, name: str, value: float, target: float) -> None:
    with file.open("a") as rows:
        print(json.dumps([name, float(value), target]), file=rows)


def rows_in(file: Path) -> list[tuple[str, float, float]]:
    return [tuple(json.loads(line)) for line in file.read_text().splitlines()]


def is_met(file: Path) -> bool:
    rows = rows_in(file) if file.exists() else []
    return (ENDED, 1, 1) in rows and all(value >= target for _, value, target in rows)


def write_table(output: Path) -> str:
    with table_lock:
        lines = ["| step | figure | measured | target | met |", "|---|---|---|---|---|"]
        for file in sorted(output.glob("*.jsonl")):
            for name, value, target in rows_in(file):
                met = "yes" if value >= target else "NO"
                lines.append(f"| {file.stem} | {name} | {value:.3g} | {target} | {met} |")
        text = "\n".join(lines) + "\n"
        (output / "table.md").write_text(text)
        return text


def run_step(step: Step, output: Path, deadline: float) -> bool:
    rows = output / f"{step.name}.jsonl"
    if is_met(rows):
        return True
    rows.write_text("")
    seconds = min(step.seconds, deadline - time.monotonic())
    command = [sys.executable, "-u", __file__, "--call", str(rows), step.function, *step.arguments]
    with (output / f"{step.name}.log").open("w") as log:
        # In a group of its own, so that a timeout ends the programs that it has started too.
        process = subprocess.Popen(
            command,
            env=os.environ | step.environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            process.wait(max(seconds, 0))
        except subprocess.TimeoutExpired:
            print(f"Ended after {max(seconds, 0):.0f} s.", file=log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    record(rows, ENDED, process.returncode == 0, 1)
    write_table(output)
    print(f"{step.name}: {'met' if is_met(rows) else 'NOT MET'}", file=sys.stderr)
    return is_met(rows)


def run_part(part: Part, output: Path, only: str = "") -> bool:
    output.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + PART_SECONDS
    steps = [step for step in part.steps if only in step.name]
    with ThreadPoolExecutor(min(part.at_once, len(os.sched_getaffinity(0)))) as pool:
        results = list(pool.map(lambda step: run_step(step, output, deadline), steps))
    return bool(results) and all(results)


def call(rows: str, function: str, *arguments: str) -> None:
    """In a step's own process."""
    module, name = function.split(".")
    for row in getattr(importlib.import_module(module), name)(*arguments):
        record(Path(rows), *row)


def main() -> None:
    if sys.argv[1:2] == ["--call"]:
        return call(*sys.argv[2:])
    listing = "\n".join(f"  {name:11}{part.purpose}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"The parts, in the order to run them in:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("part", choices=PARTS)
    parser.add_argument(
        "--output", type=Path, required=True, help="the folder for logs and figures"
    )
    parser.add_argument("--only", default="", help="the steps that have this in their names")
    parser.add_argument("--data", type=Path, help="the folder of the part's dataset")
    args = parser.parse_args()
    part = PARTS[args.part]
    if part.dataset and not args.data:
        parser.error(f"{args.part} needs --data, with {part.dataset}")
    os.environ["TEMPER_OUTPUT"] = str(args.output.resolve())
    if args.data:
        os.environ["TEMPER_DATA"] = str(args.data.resolve())
    met = run_part(part, args.output.resolve(), args.only)
    print(write_table(args.output), end="")
    sys.exit(not met)


if __name__ == "__main__":
    main()
