"""An attack of the user's own in an evaluation."""

import hashlib
import re
import types
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from temper import _engine, _generators
from temper._changes import differ, plain_output
from temper._engine_module import EngineModule
from temper._layers import isolated
from temper._live import first_weight, owner, unwrapped
from temper._objective import described
from temper._stored import is_setting
from temper.fast_path import fast

OwnAttack = Callable[[Any, Tensor, Tensor, float], Tensor]


def named_attacks(attacks: list[Any]) -> tuple[list[str], list[Any], list[str]]:
    """The names of all, and the engine's form and a digest of those that are functions."""
    names: list[str] = []
    own, digests = [], []
    for attack in attacks:
        if not callable(attack):
            names.append(attack)
            continue
        if isinstance(getattr(attack, "model", None), nn.Module) and hasattr(attack, "get_logits"):
            kind = type(attack).__name__
            raise _engine.InputError(
                f"this {kind} has a model and an epsilon of its own; give a function, as in "
                f"attack=lambda model, images, labels, eps: {kind}(model, eps=eps)(images, labels)"
            )
        inner = attack.func if isinstance(attack, partial) else attack
        word = getattr(inner, "__name__", type(inner).__name__).replace("<lambda>", "attack")
        name = "own-" + re.sub(r"[^a-z0-9]+", "-", word.lower()).strip("-")
        names.append(f"{name}-{len(names) + 1}" if name in names else name)
        digests.append("#" + hashlib.sha256(repr(_essence(attack, set())).encode()).hexdigest()[:8])
        own.append(_engine.OwnAttack(names[-1], {"code": digests[-1]}, partial(_run, attack)))
    return names, own, digests


def _run(
    attack: OwnAttack, classifier: Any, model: Any, images: Tensor, labels: Tensor, eps: float
) -> Tensor:
    model = EngineModule(classifier) if model is None else model
    clean = images.clone()

    def behaviour() -> Tensor:
        with _generators.kept(), isolated(owner(model)):
            _generators.seed_all(0)
            return plain_output(unwrapped(model), clean[:16].to(weight_type))

    weight = first_weight(model)
    weight_type = images.dtype if weight is None else weight.dtype
    before = behaviour()
    repeats = not differ(behaviour(), before, 1e-4)
    with (
        torch.enable_grad(),
        isolated(owner(model)),
        fast(model) if isinstance(model, nn.Module) else nullcontext(model) as own,
    ):
        found = attack(own, images, labels, eps)
    if repeats and differ(behaviour(), before, 1e-3):
        raise _engine.InputError(
            f"the attack {described(attack)} has left the model changed, so its images would be "
            "judged on another; undo its edits and remove its hooks before it returns"
        )
    if not isinstance(found, Tensor) or found.shape != images.shape:
        given = tuple(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
        raise _engine.InputError(
            f"the attack {described(attack)} gives {given}, but must give images of "
            f"{tuple(images.shape)}"
        )
    if found.isnan().any():
        raise _engine.InputError(f"the attack {described(attack)} gives NaN")
    found = found.detach().to(images)
    # A projection would turn either mistake into a weak attack.
    low, high = found.min().item(), found.max().item()
    if low < -1 - 2 * eps or high > 2 + 2 * eps:
        raise _engine.InputError(
            f"the attack {described(attack)} gives values from {low:.3g} to {high:.3g}, but must "
            "give images in [0, 1]"
        )
    if low < 0 and 2 * found.norm() < min((found - clean).norm(), clean.norm()):
        raise _engine.InputError(
            f"the attack {described(attack)} seems to give the changes, but must give the images"
        )
    return found


def _essence(value: Any, seen: set[int], home: Any = None) -> Any:
    """Its code and the settings that it reads, so that a resume notices a change.

    It follows the functions and classes of the module that it is written in.
    """
    if value is None or is_setting(value):
        return value
    if id(value) in seen:
        return "again"
    seen.add(id(value))

    def of(*values: Any) -> list[Any]:
        return [_essence(each, seen, home) for each in values]

    if isinstance(value, (list, tuple, dict)):
        return of(*(value.values() if isinstance(value, dict) else value))
    if isinstance(value, Tensor):
        return value.shape, f"{value.detach().cpu().double().sum().item():.6g}"
    if isinstance(value, (types.ModuleType, nn.Module)):
        return type(value).__name__
    if isinstance(value, partial):
        return of(value.func, *value.args, *sorted(value.keywords), *value.keywords.values())
    if isinstance(value, types.MethodType):
        return of(value.__func__, value.__self__)
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, of(*value.co_consts)
    is_code = isinstance(value, (type, types.FunctionType))
    home = home or (value if is_code else type(value)).__module__
    if is_code and (value.__module__ != home or value is object):
        return value.__qualname__
    if not is_code and type(value).__module__ != home:  # such as the parsed command line
        settings = getattr(value, "__dict__", {}).values()
        return type(value).__name__, [each for each in settings if is_setting(each)]
    if isinstance(value, types.FunctionType):
        read = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return of(value.__code__, *defaults, *cells, *read)
    kinds = value.__bases__ if isinstance(value, type) else [type(value)]
    return of(*kinds, *getattr(value, "__dict__", {}).values())


def _names_in(code: types.CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]
