"""Stands in for a module's `forward` while the user's own code calls it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from torch import Tensor, nn

from temper._live import on_copy, passes_are_plain


class Forward:
    """Takes the place of a module's `forward` on the thread that has made it."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self.own = module, module.forward
        self.replaced = vars(module).get("forward")
        self.thread: int | None = threading.get_ident()

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.own

    def applies(self) -> bool:
        return self.thread == threading.get_ident() and not passes_are_plain()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The module's own code, on a copy of the images."""
        if not self.applies():
            return self.own(*args, **kwargs)
        with self.context():
            if args and isinstance(args[0], Tensor):
                return on_copy(lambda images: self.own(images, *args[1:], **kwargs), args[0])
            copies = {
                key: each.clone() if isinstance(each, Tensor) else each
                for key, each in kwargs.items()
            }
            return self.own(*args, **copies)

    def context(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the module gets its ordinary forward."""
        if self.replaced is not None:
            return partial, (self.replaced,)
        return partial, (type(self.module).forward, self.module)


@contextmanager
def replacing(forward: Any) -> Iterator[Any]:
    attributes = vars(forward.module)
    attributes["forward"] = forward
    try:
        yield forward
    finally:
        forward.thread = None
        # Another thread's may have come since, and may end later.
        while isinstance(present := attributes.get("forward"), Forward) and not present.thread:
            del attributes["forward"]
            if present.replaced is not None:
                attributes["forward"] = present.replaced
