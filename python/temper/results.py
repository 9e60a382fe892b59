"""Tables and plots of evaluations and of runs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from temper import _engine
from temper._calls import require
from temper.evaluation import Report
from temper.training import Run

Result = Report | Run | str | Path


class Table:
    """It prints as text, and a notebook shows it as a table. `rows` begins with the heading."""

    def __init__(self, own: _engine.Table) -> None:
        self.rows: list[list[str]] = own.rows
        self._texts = {name: own.text(each) for name, each in _engine.Format.__members__.items()}

    def to_latex(self) -> str:
        return self._texts["latex"]

    def to_markdown(self) -> str:
        return self._texts["markdown"]

    def to_csv(self) -> str:
        return self._texts["csv"]

    def to_html(self) -> str:
        return self._texts["html"]

    def __repr__(self) -> str:
        return self._texts["text"]

    def _repr_html_(self) -> str:
        return self.to_html()


class Plot:
    """A drawing in SVG, which a notebook shows."""

    def __init__(self, svg: str) -> None:
        self.svg = svg

    def save(self, path: str | Path) -> None:
        if Path(path).suffix.lower() != ".svg":
            raise _engine.InputError(f"a plot is SVG, so {path} must end in .svg")
        Path(path).expanduser().write_text(self.svg, encoding="utf-8")

    def _repr_svg_(self) -> str:
        return self.svg[self.svg.index("<svg") :]


def table(results: Result | Iterable[Result], *, over: str | None = None) -> Table:
    """Compares evaluations or runs, or their folders, as the programs' --table does.

    With `over="seed"`, evaluations of one name share a row, with the mean and the deviation. The
    seeds of a recipe always do.
    """
    require("over", over, None, "seed")
    return Table(_engine.table(_opened(results), over == "seed"))


def plot(results: Result | Iterable[Result], *, over: str | None = None) -> Plot:
    """Draws evaluations' accuracy against epsilon, or runs' validation against the epoch.

    With `over="seed"`, it draws the mean of those that share a row in such a table.
    """
    require("over", over, None, "seed")
    return Plot(_engine.plot(_opened(results), over == "seed"))


def _opened(results: Result | Iterable[Result]) -> list[Any]:
    is_one = isinstance(results, (Report, Run, str, os.PathLike))
    opened = [_open(each) for each in ([results] if is_one else results)]  # type: ignore[union-attr]
    if len(set(map(type, opened))) != 1:
        raise _engine.InputError("give one or more evaluations, or one or more runs, but not both")
    return opened


def _open(result: Any) -> Any:
    if isinstance(result, (Report, Run)):
        read = _engine.read_run if isinstance(result, Run) else _engine.read_report
        return result._own or read(str(result.folder))
    if not isinstance(result, (str, os.PathLike)):
        raise _engine.InputError(f"a {type(result).__name__} is neither a report, a run nor a path")
    is_run = Path(result, "recipe.toml").expanduser().exists()
    return (_engine.read_run if is_run else _engine.read_report)(str(result))
