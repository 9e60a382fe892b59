"""A model that the engine holds, as a torch.nn.Module."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from temper import _engine, architectures
from temper._live import TrainedModel

Normalisation = tuple[Sequence[float], Sequence[float], bool]


class EngineModule(nn.Module):
    """Its parameters and buffers are the engine's own tensors, but its layers only hold them."""

    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self._classifier = classifier
        self._layers = []
        for layer in classifier.submodules():
            module: nn.Module = self
            for name in filter(None, layer.name.split(".")):
                if name not in module._modules:
                    module.add_module(name, nn.Module())
                module = module.get_submodule(name)
            own = layer.parameters | layer.buffers
            for name in layer.parameters:
                own[name].__class__ = nn.Parameter  # a new Parameter would get no gradients
                module.register_parameter(name, own[name])
            for name in layer.buffers:
                module.register_buffer(name, own[name], persistent=layer.name != "normaliser")
            self._layers.append((layer, module, own))
        self._holders = dict(self.named_modules())
        self.take_modes()

    def take_modes(self) -> None:
        for layer, module, _ in self._layers:
            module.training = layer.is_training()

    def give_modes(self) -> None:
        for layer, module, _ in self._layers:
            if layer.is_training() != module.training:
                layer.set_training(module.training)

    def forward(self, images: Tensor) -> Tensor:
        self._prepare()
        return self._classifier(images)

    def features(self, images: Tensor, *layers: str) -> dict[str, Tensor]:
        """One pass, with "logits", "penultimate" and what the architecture names."""
        self._prepare()
        return TrainedModel(self._classifier).features(images, *layers)

    def _prepare(self) -> None:
        for name, layer in self.named_modules():
            hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks)
            if self._holders.get(name) is not layer or (name and any(hooks)):
                raise _engine.InputError(
                    f"'{name}' was replaced or has a hook, but this model runs as the graph in its "
                    "file or in Temper's own code, which would ignore that; change the module "
                    "before you save it, or pass one of your own"
                )
        self.give_modes()
        for _, module, own in self._layers:
            for name, tensor in own.items():
                present = getattr(module, name)
                if present is not tensor:  # to() replaces buffers
                    tensor.data = present.data
                    setattr(module, name, tensor)

    def __reduce__(self) -> tuple[Any, ...]:
        raise _engine.InputError(
            "a built-in architecture cannot be copied while it trains; pass a module as model="
        )


def normaliser_of(
    mean: Sequence[float], std: Sequence[float], per_image: bool, persistent: bool = True
) -> nn.Module:
    if mean:
        return architectures.Normalize(mean, std, persistent)
    return architectures.Standardize() if per_image else nn.Identity()


def module_for(classifier: Any, own: nn.Module | None, normalisation: Normalisation) -> nn.Module:
    """A model in training, for images in [0, 1]. `own` is the user's module inside it, if any."""
    if own is None:
        return EngineModule(classifier)
    if not any(normalisation):
        return own
    whole = nn.Sequential(normaliser_of(*normalisation).to(next(own.parameters()).device), own)
    whole.training = own.training
    return whole
