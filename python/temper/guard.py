"""The guard that the attacks run under, for attack loops of your own."""

from contextlib import ExitStack

from torch import nn

from temper import _engine
from temper._layers import isolated
from temper._live import classifier_of, owner, unwrapped


class BnStateGuard:
    """Puts a model in eval mode, and on exit restores its buffers and each layer's own mode.

    Entering gives the model without DistributedDataParallel, so that calling it waits for no other
    rank. With `batch_statistics`, BatchNorm layers that are not frozen use the batch's.
    """

    def __init__(self, model: nn.Module, batch_statistics: bool = False) -> None:
        self.model = model
        self.batch_statistics = batch_statistics
        self._undo: list[ExitStack] = []

    def __enter__(self) -> nn.Module:
        with ExitStack() as undo:
            undo.enter_context(isolated(owner(self.model)))
            guard = _engine.Guard()
            guard.begin(classifier_of(self.model), self.batch_statistics)
            undo.callback(guard.end)
            self._undo.append(undo.pop_all())
        return unwrapped(self.model)

    def __exit__(self, *_error: object) -> None:
        self._undo.pop().close()
