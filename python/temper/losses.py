"""TRADES and MART for a training loop of your own, with their authors' signatures."""

from torch import Tensor, nn
from torch.optim import Optimizer

from temper import _engine
from temper._calls import fresh_seed, make_attack, make_batch, options_of, require
from temper._live import classifier_of, search_type


def trades_loss(
    model: nn.Module,
    x_natural: Tensor,
    y: Tensor,
    optimizer: Optimizer | None = None,
    step_size: float = 0.003,
    epsilon: float = 0.031,
    perturb_steps: int = 10,
    beta: float = 1.0,
    distance: str = "l_inf",
) -> Tensor:
    """The TRADES loss (Zhang et al., 2019). It clears the optimizer's gradients.

    The model may be wrapped in DistributedDataParallel. One that is in eval mode is put in train
    mode, and in one that is training, frozen layers stay frozen. In "l_2" a step is
    2 epsilon / perturb_steps, as in the authors' code.
    """
    require("distance", distance, "l_inf", "l_2")
    if distance == "l_2":
        step_size = 2 * epsilon / perturb_steps
    norm = distance.replace("_", "")
    attack = make_attack("pgd", norm, epsilon, steps=perturb_steps, step_size=step_size)
    return _loss("trades", beta, attack, model, x_natural, y, optimizer)


def mart_loss(
    model: nn.Module,
    x_natural: Tensor,
    y: Tensor,
    optimizer: Optimizer | None = None,
    step_size: float = 0.007,
    epsilon: float = 0.031,
    perturb_steps: int = 10,
    beta: float = 6.0,
    distance: str = "l_inf",
) -> Tensor:
    """The MART loss (Wang et al., 2020), which treats the model as `trades_loss` does."""
    require("distance", distance, "l_inf")
    attack = make_attack("pgd", "linf", epsilon, steps=perturb_steps, step_size=step_size)
    return _loss("mart", beta, attack, model, x_natural, y, optimizer)


def _loss(
    defense: str,
    beta: float,
    attack: _engine.Attack,
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    optimizer: Optimizer | None,
) -> Tensor:
    if isinstance(model, nn.Module) and not model.training:
        model.train()
    if optimizer is not None:
        optimizer.zero_grad()
    batch = make_batch(images.to(search_type(model, images)), labels, fresh_seed())
    classifier = classifier_of(model, for_training=True)
    return _engine.loss(defense, options_of({"beta": beta}), attack, classifier, batch)
