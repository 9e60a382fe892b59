"""A Defense's arguments as the keys of a recipe."""

import inspect
from collections.abc import Callable
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, cast

from temper import _engine
from temper._calls import plain
from temper._stored import is_setting
from temper._trained import copied_module
from temper.defense import Defense


def arguments_of(defense: Defense) -> dict[str, Any]:
    """With the present value of an attribute of that name, if it has been changed since."""
    arguments, at_first = vars(defense).get("_built_with", ({}, {}))
    now = {name: vars(defense).get(name) for name in arguments}
    return arguments | {
        name: value for name, value in now.items() if is_setting(value) and value != at_first[name]
    }


def keys_of(arguments: dict[str, Any]) -> dict[str, Any]:
    values = {
        name: plain(value) if getattr(value, "ndim", None) == 0 else value
        for name, value in arguments.items()
    }
    for name in {"name", "code"} & set(values):
        raise _engine.InputError(f"'defense.{name}' is a key of Temper's; rename that argument")
    return {name: plain(value) for name, value in values.items() if is_setting(value)}


def _number(text: str) -> Any:
    for kind in (int, float, Fraction):
        try:
            return int(text) if kind is int else float(kind(text))
        except (ValueError, ZeroDivisionError):
            pass
    return {"true": True, "false": False}.get(text, text)


def _typed(name: str, value: Any, parameter: inspect.Parameter | None, usual: Any) -> Any:
    """A flag gives text, which is read as the type of the argument's annotation or usual value."""
    annotation = parameter.annotation if parameter else None
    stated = getattr(annotation, "__name__", str(annotation)).split(" |")[0]
    kind = stated if stated in ("bool", "int", "float", "str") else type(usual).__name__
    if isinstance(value, str) and kind in ("list", "tuple"):
        value = [_number(part.strip()) for part in value.strip("[]").split(",") if part.strip()]
    elif isinstance(value, str) and kind != "str":
        value = _number(value)
    if kind == "float" and type(value) is int:
        value = float(value)
    if kind == "int" and type(value) is float and value.is_integer():
        value = int(value)
    fits = {"bool": (bool,), "int": (int, float), "float": (float,), "str": (str,)}.get(kind)
    if fits and type(value) not in fits and value != usual:
        raise _engine.InputError(f"'defense.{name}' is {value!r}, but must be of the type {kind}")
    return tuple(value) if isinstance(usual, tuple) and isinstance(value, list) else value


def with_keys(
    defense: Defense | type[Defense], keys: dict[str, Any]
) -> tuple[Callable[[], Defense], dict[str, Any]]:
    """A function that makes the defense with these keys, and all of its keys."""
    kind: Any = type(defense) if isinstance(defense, Defense) else defense
    has_own = kind.__init__ is not Defense.__init__
    parameters = dict(inspect.signature(kind).parameters) if has_own else {}
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    named = {
        name: each
        for name, each in parameters.items()
        if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    }
    defaults = {
        name: each.default for name, each in named.items() if each.default is not each.empty
    }
    usual = defaults if isinstance(defense, type) else arguments_of(cast(Defense, defense))
    for name in keys:
        if name not in named and not takes_any:
            choices = ", ".join(get_close_matches(name, named) or named) or "none"
            raise _engine.InputError(
                f"{kind.__name__} has no argument '{name}' for the key 'defense.{name}'; it has "
                f"{choices}"
            )
    for name in set(named) - set(usual) - set(keys):
        raise _engine.InputError(f"{kind.__name__} needs the key 'defense.{name}'")
    before = keys_of(usual)
    typed = {
        name: _typed(name, value, named.get(name), defaults.get(name, usual.get(name)))
        for name, value in (before | keys).items()
    }
    changed = {name: value for name, value in typed.items() if plain(value) != before.get(name)}
    if isinstance(defense, Defense) and not changed:
        return lambda: copied_module(defense), keys_of(typed)
    return lambda: copied_module(kind(**usual | changed)), keys_of(typed)
