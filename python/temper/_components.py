"""What the engine calls for the Python code that a recipe names."""

import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from temper import _engine
from temper._trained import Trained

# Where recipes that are in use lie. They are searched before the current folder.
_recipe_folders: list[str] = []


@contextmanager
def searching_beside(recipes: Sequence[str | Path]) -> Iterator[None]:
    """Lets these recipes name modules in their own folders."""
    folders = [str(Path(recipe).expanduser().resolve().parent) for recipe in recipes]
    _recipe_folders[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            _recipe_folders.remove(folder)


def imported(code: str, key: str) -> Any:
    if not code:
        raise _engine.InputError(
            f"the {key} is Python's own; pass it as {key}=, or name it in {key}.code"
        )
    path = list(sys.path)
    sys.path[:0] = [*_recipe_folders, ""]
    try:
        return pkgutil.resolve_name(code)
    except (ImportError, AttributeError, ValueError) as error:
        raise _engine.InputError(
            f"{key}.code is '{code}', but must be MODULE:NAME: {error}"
        ) from error
    finally:
        sys.path[:] = path


def make_model(code: str, classes: int) -> Trained:
    module = imported(code, "model")(classes)
    if not isinstance(module, nn.Module):
        raise _engine.InputError(f"{code} returns a {type(module).__name__}, not a torch.nn.Module")
    return Trained(module)
