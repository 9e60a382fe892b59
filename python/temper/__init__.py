"""Adversarial attacks, training and evaluation for PyTorch models, on Temper's C++ engine."""

from temper import _version  # noqa: I001 - first, so that a wrong torch gets its sentence
from temper import torchattacks  # before minimum_norm, which builds on a part of it
from temper import autoattack, robustbench
from temper._callbacks import Event
from temper._engine import InputError
from temper.defense import Batch, Defense
from temper.evaluation import Report, ThresholdMissed, evaluate
from temper.fast_path import fast
from temper.guard import BnStateGuard
from temper.loading import load_model
from temper.losses import mart_loss, trades_loss
from temper.minimum_norm import DDN, FMN, CarliniWagner, RayS, SigmaZero
from temper.results import plot, table
from temper.torchattacks import APGD, APGDT, CW, FAB, FGSM, MM3, PGD, PGDL2, AutoAttack, Square
from temper.training import Run, train

__version__ = _version.VERSION

__all__ = [
    "APGD",
    "APGDT",
    "CW",
    "DDN",
    "FAB",
    "FGSM",
    "FMN",
    "MM3",
    "PGD",
    "PGDL2",
    "AutoAttack",
    "Batch",
    "BnStateGuard",
    "CarliniWagner",
    "Defense",
    "Event",
    "InputError",
    "RayS",
    "Report",
    "Run",
    "SigmaZero",
    "Square",
    "ThresholdMissed",
    "autoattack",
    "evaluate",
    "fast",
    "load_model",
    "mart_loss",
    "plot",
    "robustbench",
    "table",
    "torchattacks",
    "trades_loss",
    "train",
]
