"""RobustBench's usual calls, under its own names."""

from temper.robustbench.data import load_cifar10
from temper.robustbench.eval import benchmark
from temper.robustbench.utils import load_model

__all__ = ["benchmark", "load_cifar10", "load_model"]
