"""Check a run folder's event file with TensorBoard's own reader. Usage: read_events.py RUN."""

import json
import math
import sys
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

run = Path(sys.argv[1])
metrics = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
events = EventAccumulator(str(run)).Reload()
expected = {
    f"terms/{name}": [line["terms"][name] for line in metrics] for name in metrics[0]["terms"]
}
expected["train/loss"] = [line["train_loss"] for line in metrics]
for key in ("clean_accuracy", "robust_accuracy"):
    expected[f"validation/{key}"] = [line[key] for line in metrics]
for tag, values in expected.items():
    points = events.Scalars(tag)
    assert [point.step for point in points] == [line["epoch"] for line in metrics], tag
    for point, value in zip(points, values, strict=True):
        assert math.isclose(point.value, value, rel_tol=1e-6), tag
print(f"TensorBoard reads {len(expected)} curves of {len(metrics)} epochs")
