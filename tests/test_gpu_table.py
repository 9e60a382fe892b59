"""bench/gpu's runner, on steps that need no GPU."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "bench"))
from gpu_parts import Part, Step  # noqa: E402
from gpu_table import run_part  # noqa: E402

STEPS = """
import os, time

def hangs():
    yield "found before the hang", 3, 2
    time.sleep(600)

def crashes():
    os.abort()

def counts(file):
    print("called", file=open(file, "a"))
    yield "found after the others", 5, 4
"""


def test_a_step_that_hangs_or_crashes_loses_no_figure_and_stops_no_other(tmp_path):
    (tmp_path / "planted.py").write_text(STEPS)
    path = {"PYTHONPATH": str(tmp_path)}
    counts = Step("c", 60, "planted.counts", [str(tmp_path / "calls")], path)
    steps = [Step("a", 3, "planted.hangs", [], path), Step("b", 60, "planted.crashes", [], path)]
    assert not run_part(Part("", [*steps, counts]), tmp_path / "out")
    assert (tmp_path / "out/table.md").read_text().splitlines()[2:] == [
        "| a | found before the hang | 3 | 2 | yes |",
        "| a | the step ends well | 0 | 1 | NO |",
        "| b | the step ends well | 0 | 1 | NO |",
        "| c | found after the others | 5 | 4 | yes |",
        "| c | the step ends well | 1 | 1 | yes |",
    ]
    assert "Ended after 3 s" in (tmp_path / "out/a.log").read_text()
    assert run_part(Part("", [counts]), tmp_path / "out")
    assert (tmp_path / "calls").read_text() == "called\n"
