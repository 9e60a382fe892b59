"""What `train` tells its callbacks."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import nn

from temper._engine_module import EngineModule, Normalisation, module_for
from temper._layers import keeping_modes
from temper._method import Chosen


@dataclass
class Event:
    """A step or an epoch that has just ended."""

    # "step" or "epoch".
    kind: str
    # Counted from 1.
    epoch: int
    # The optimizer steps so far, in all epochs.
    step: int
    # "train_loss" and the defense's terms, as means over all ranks. An epoch also has "seconds",
    # and "clean_accuracy" and "robust_accuracy" if it was validated.
    metrics: dict[str, float]
    rank: int
    # The copy of your defense that is being trained.
    defense: Any = field(repr=False)
    _make_model: Callable[[], nn.Module] = field(repr=False)

    @cached_property
    def model(self) -> nn.Module:
        """The model that is being trained, or after an epoch the one that was validated."""
        return self._make_model()


class Callbacks:
    """An exception in one of them stops the run where it can be resumed, and is kept in `error`."""

    def __init__(self, callbacks: Sequence[Callable[[Event], Any]], chosen: Chosen) -> None:
        self.callbacks, self.chosen = callbacks, chosen
        self.error: BaseException | None = None

    def __call__(
        self,
        kind: str,
        epoch: int,
        step: int,
        metrics: dict[str, float],
        classifier: Any,
        own: nn.Module | None,
        normalisation: Normalisation,
    ) -> bool:
        with ExitStack() as undo:

            def make_model() -> nn.Module:
                model = module_for(classifier, own, normalisation)
                if isinstance(model, EngineModule):
                    undo.callback(model.give_modes)
                undo.enter_context(keeping_modes(model))
                return model

            rank = int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")))
            event = Event(kind, epoch, step, metrics, rank, self.chosen.trained, make_model)
            try:
                for callback in self.callbacks if self.error is None else ():
                    callback(event)
            except BaseException as error:
                self.error = error
        return self.error is None
