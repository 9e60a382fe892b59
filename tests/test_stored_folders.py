"""Commit 84c8093 wrote tests/fixtures/release-0.2, in two epochs. It is never made again."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import temper


@pytest.mark.parametrize(
    ("kind", "robust", "third_loss"), [("files", 0.5, 0.700163), ("python", 0.0, 0.700564)]
)
def test_a_run_and_its_evaluation_open_resume_and_compare(
    kind, robust, third_loss, tmp_path, monkeypatch
):
    shutil.copytree(Path(__file__).parent / "fixtures/release-0.2", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    run, evaluation = f"{kind}-run", f"{kind}-evaluation"
    stored = temper.Report(evaluation)
    assert stored.robust_accuracy == robust

    flags = dict(attack="pgd", eps=0.1, trust=True, device="cpu")
    fresh = temper.evaluate(run, "pictures", baseline=evaluation, output="fresh", **flags)
    unknown = {"passes": None, "attacked": None}
    point = fresh["curve"][0]
    assert [point | {"attacks": [point["attacks"][0] | unknown]}] == stored["curve"]
    table = [sys.executable, "-m", "temper", "eval-robust", "--table", evaluation, "fresh"]
    assert f" {100 * robust:.2f} (" in subprocess.check_output(table, text=True)
    resumed = temper.evaluate(run, "pictures", output=evaluation, resume=True, **flags)
    assert resumed["curve"] == stored["curve"]

    shutil.copy(f"{run}/recipe.toml", "recipe.toml")
    before = [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    settings = {"data.path": "pictures", "optimizer.epochs": 3}
    after = temper.train("recipe.toml", output=run, settings=settings, resume=True).metrics
    assert after[:2] == before
    assert after[2]["train_loss"] == pytest.approx(third_loss, rel=1e-3)
    assert json.loads(Path(run, "devices.jsonl").read_text())["from_epoch"] == 3
