"""What the engine calls for an optimizer and a scheduler of torch.optim."""

import hashlib
import inspect
import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer, lr_scheduler

from temper import _engine, _stored
from temper._calls import plain

# The recipe's own keys in [optimizer].
_TAKEN = {"name", "epochs", "schedule", "milestones", "decay", "peak", "shares", "accumulate"}
_TAKEN |= {"clip_norm", "decay_batch_norm", "class", "scheduler"}


class Parameters(list[Tensor]):
    """All that is trained. `named` has them by name, where a defense's begin with "defense."."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        names = {id(each): key for key, each in reversed(tensors.items()) if each.requires_grad}
        self.named = {key.replace("/", ".", 1): tensors[key] for key in reversed(names.values())}
        super().__init__(self.named.values())


class Stepper:
    def __init__(
        self,
        make_optimizer: Callable[[Parameters], Optimizer],
        make_scheduler: Callable[[Optimizer], Any] | None,
        interval: str | None,
        tensors: dict[str, Tensor],
    ) -> None:
        self.parameters = Parameters(tensors)
        self.optimizer = optimizer = make_optimizer(self.parameters)
        if not isinstance(optimizer, Optimizer):
            raise _engine.InputError(
                f"optimizer returns a {type(optimizer).__name__}, not a torch.optim.Optimizer"
            )
        own = set(map(id, self.parameters))
        groups = optimizer.param_groups
        if any(p.requires_grad and id(p) not in own for group in groups for p in group["params"]):
            raise _engine.InputError(
                "the optimizer has other parameters than those that it is given; Temper trains a "
                "copy of the model, so take them from the argument, or by name from its .named"
            )
        self.groups = [dict(group) for group in groups]
        self.rate = 1.0
        self.scheduler = make_scheduler(optimizer) if make_scheduler else None
        if make_scheduler and getattr(self.scheduler, "optimizer", None) is not optimizer:
            raise _engine.InputError("scheduler must return one for the optimizer that it is given")
        is_cycle = isinstance(self.scheduler, (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR))
        self.interval = interval or ("step" if is_cycle else "epoch")
        is_plain = type(optimizer).__module__.startswith("torch.optim")
        self.takes_closure = isinstance(optimizer, LBFGS) or (
            not is_plain and "closure" in inspect.signature(optimizer.step).parameters
        )

    def step(self, rate: float, closure: Callable[[bool], Tensor]) -> None:
        """`rate` is the factor of the recipe's schedule."""
        if rate != self.rate:
            self.rate = rate
            for group, first in zip(self.optimizer.param_groups, self.groups, strict=True):
                group["lr"] = first["lr"] * rate
        if self.takes_closure:
            self.optimizer.step(self._lazy(closure))
        else:
            self.optimizer.step()
        if self.scheduler is not None and self.interval == "step":
            self.scheduler.step()

    def _lazy(self, closure: Callable[[bool], Tensor]) -> Callable[[], Any]:
        """The gradients are there already, so a first call that follows no change costs no pass."""

        def present() -> list[Tensor]:
            return [*self.parameters, *(p.grad for p in self.parameters if p.grad is not None)]

        before = [each.detach().clone() for each in present()]

        def loss() -> Tensor:
            now = present()
            is_same = len(now) == len(before) and all(map(torch.equal, now, before))
            before.clear()
            return closure(not is_same)

        return loss

    def end_epoch(self, loss: float, accuracy: float) -> None:
        if self.scheduler is None or self.interval == "step":
            return
        if not isinstance(self.scheduler, lr_scheduler.ReduceLROnPlateau):
            return self.scheduler.step()
        if self.scheduler.mode == "max" and math.isnan(accuracy):
            raise _engine.InputError('ReduceLROnPlateau with mode="max" needs validation images')
        self.scheduler.step(accuracy if self.scheduler.mode == "max" else loss)

    def _parts(self) -> dict[str, Any]:
        """An optimizer such as SAM holds another, whose state is not in its own."""
        inner = {k: v for k, v in vars(self.optimizer).items() if isinstance(v, Optimizer)}
        parts = inner | {"/optimizer": self.optimizer, "/scheduler": self.scheduler}
        return {name: part for name, part in parts.items() if part is not None}

    def save(self) -> bytes:
        states = {name: part.state_dict() for name, part in self._parts().items()}
        return _stored.to_bytes((states, self.rate))

    def load(self, saved: bytes) -> None:
        states, self.rate = _stored.from_bytes(saved, self.parameters[0].device)
        parts, groups = self._parts(), self.optimizer.param_groups
        sharing = [part for part in parts.values() if vars(part).get("param_groups") is groups]
        for name, part in parts.items():
            part.load_state_dict(states[name])
        for part in sharing:  # loading makes new groups
            part.param_groups = self.optimizer.param_groups

    def settings(self) -> dict[str, Any]:
        """For the recipe. It uses up the scheduler."""
        try:
            self.load(self.save())
        except Exception as error:
            raise _engine.InputError(
                "the optimizer or the scheduler has a state other than tensors and numbers, so the "
                f"run could not be resumed: {str(error).splitlines()[0]}"
            ) from error
        kind = type(self.optimizer)
        usual = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
        settings: dict[str, Any] = {"class": kind.__name__}
        for key in self.groups[0]:
            values = [plain(group.get(key)) for group in self.groups if key != "params"]
            if key == "lr" or any(value != plain(usual.get(key)) for value in values):
                are_equal = values.count(values[0]) == len(values)
                name = f"own_{key}" if key in _TAKEN else key
                settings[name] = values[0] if are_equal else values
        settings = {key: value for key, value in settings.items() if " at 0x" not in str(value)}
        if self.scheduler is not None:
            settings["scheduler"] = self._scheduler_text()
        return settings

    def _scheduler_text(self) -> str:
        """Its arguments, and a digest of its first rates, which tells one lambda from another."""
        scheduler: Any = self.scheduler
        arguments = [
            f"{name}={value}"
            for name in inspect.signature(type(scheduler)).parameters
            if name != "last_epoch"
            and (value := getattr(scheduler, name, None)) is not None
            and _stored.is_setting(value := list(value) if isinstance(value, dict) else value)
        ]
        rates = []
        # A cycle refuses to go beyond its end, and a scheduler for plateaus needs a metric.
        with warnings.catch_warnings(), suppress(ValueError, TypeError):
            warnings.simplefilter("ignore")
            for _ in range(1000):
                rates += [f"{float(group['lr']):.9g}" for group in self.optimizer.param_groups]
                scheduler.step()
        digest = hashlib.sha256(" ".join(rates).encode()).hexdigest()[:8]
        return f"{type(scheduler).__name__}({', '.join(arguments)}) by {self.interval}, #{digest}"
