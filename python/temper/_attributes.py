"""A defense's plain attributes, in a form that a checkpoint can hold."""

import pickle
import random
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set)}


def encoded(value: Any) -> Any:
    """Its kind and its content. Raises TypeError for what cannot be held."""
    kind = type(value)
    if kind in (type(None), bool, int, float, str, Tensor):
        return "plain", value
    if kind in _CONTAINERS.values():
        return kind.__name__, [encoded(each) for each in value]
    if kind is dict:
        return "dict", encoded(list(value.items()))
    if kind is deque:
        return "deque", (encoded(list(value)), value.maxlen)
    if isinstance(value, (np.ndarray, np.generic)):
        return "array" if kind is np.ndarray else "scalar", torch.from_numpy(np.array(value))
    if kind is torch.Generator:
        return "torch", value.get_state()
    if kind in (random.Random, np.random.RandomState):
        return "random", encoded(value.__getstate__())
    if kind is np.random.Generator:
        return "numpy", encoded(value.bit_generator.state)
    raise TypeError(kind)


def decoded(stored: Any, present: Any = None) -> Any:
    """A generator is the `present` one, with the stored state."""
    kind, content = stored
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](map(decoded, content))
    if kind == "dict":
        return dict(decoded(content))
    if kind == "deque":
        return deque(decoded(content[0]), content[1])
    if kind in ("array", "scalar"):
        return content.numpy() if kind == "array" else content.numpy()[()]
    if kind == "plain":
        return content
    if present is None:
        raise TypeError(kind)
    if kind == "torch":
        present.set_state(content)
    elif kind == "random":
        present.__setstate__(decoded(content))
    else:
        present.bit_generator.state = decoded(content)
    return present


def fingerprint(value: Any) -> int:
    """Shows within one process whether any other object has changed."""
    try:
        return hash(pickle.dumps(value))
    except Exception:  # such as an open file, which is no state of the training
        return 0
