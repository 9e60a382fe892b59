import copy
import datetime

import pytest
import temper
import torch
from networks import Net
from torch import distributed, nn
from torch.distributed.nn.functional import all_reduce
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint


def usual_trades(model, images, labels, epsilon):
    """As scripts write it, with a step that leaves the images as they are if epsilon is 0."""
    model.eval()
    point = (images + epsilon * torch.randn_like(images)).requires_grad_()
    (gradient,) = torch.autograd.grad(model(point).sum(), point)
    model.train()
    clean, shifted = model(images), model(images + epsilon * gradient.sign())
    drift = functional.kl_div(shifted.log_softmax(1), clean.softmax(1), reduction="batchmean")
    return functional.cross_entropy(clean, labels) + drift


def gradients(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def test_trades_is_the_usual_loss_and_grows_with_epsilon(model, batch):
    twin = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model(batch[0]).sum().backward()
    ours, theirs = (
        temper.trades_loss(model.eval(), *batch, optimizer, epsilon=0),
        usual_trades(twin, *batch, 0),
    )
    (ours + theirs).backward()
    assert model.training
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    assert torch.allclose(gradients(model), gradients(twin), atol=1e-5)
    assert temper.trades_loss(model, *batch, epsilon=0.2, step_size=0.05) > ours
    assert temper.trades_loss(model, *batch, epsilon=2, distance="l_2") > ours


@pytest.mark.parametrize("loss", [temper.trades_loss, temper.mart_loss])
def test_a_frozen_layer_stays_frozen(model, batch, loss):
    model.block.eval()
    frozen, moving = (layer[1].running_mean.clone() for layer in (model.block, model.stem))
    loss(model, *batch).backward()
    assert not model.block[1].training
    assert model.block[1].running_mean.equal(frozen)
    assert not model.stem[1].running_mean.equal(moving)
    usual_trades(model, *batch, 0.03)
    assert not model.block[1].running_mean.equal(frozen)


class SharedMean(nn.BatchNorm2d):
    """Synchronised as SyncBatchNorm is, which PyTorch allows only on GPUs."""

    collectives = 0

    def forward(self, x):
        if self.training:
            SharedMean.collectives += 1
            x = x - all_reduce(x.mean((0, 2, 3), keepdim=True)) / 2
        return super().forward(x)


def synchronised(images, labels):
    net = Net()
    net.block[1] = SharedMean(8)
    model = DistributedDataParallel(net)
    temper.trades_loss(model, images, labels).backward()
    assert SharedMean.collectives == 2  # the training passes, and none in the attack
    everyones = [gradients(model) for _ in range(2)]
    distributed.all_gather(everyones, gradients(model))
    assert everyones[0].equal(everyones[1]) and everyones[0].any()

    # PyTorch's own layer sets out to gather the ranks' statistics, which a CPU refuses.
    net = nn.SyncBatchNorm.convert_sync_batchnorm(Net())
    with pytest.raises(ValueError, match="GPU"):
        net(images)
    with temper.BnStateGuard(net, batch_statistics=True) as alone:
        assert alone.stem[1].training and alone(images).isfinite().all()


def on_two_ranks(rank, store):
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=60)
    distributed.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    torch.manual_seed(rank)
    images, labels = torch.rand(6, 3, 8, 8), torch.arange(6) % 5
    model = DistributedDataParallel(Net())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for frozen in (False, True, False):
        model.module.block.train(not frozen)
        if rank == 0:
            temper.PGD(model)(images, labels)
            with temper.BnStateGuard(model) as alone:
                alone(images)
        first = temper.trades_loss(model, images, labels, optimizer)
        (first + temper.mart_loss(model, images, labels) + model(images).mean()).backward()
        assert model.module.block[1].training != frozen
        everyones = [gradients(model) for _ in range(2)]
        distributed.all_gather(everyones, gradients(model))
        assert everyones[0].equal(everyones[1]) and everyones[0].any()
        optimizer.step()

    synchronised(images, labels)

    # Here the usual loop waits for the rank that takes no part.
    hasty = distributed.new_group(timeout=datetime.timedelta(seconds=5))
    distributed.barrier()
    model = DistributedDataParallel(Net(), process_group=hasty)
    if rank == 0:
        with pytest.raises(RuntimeError, match="[Tt]imed out|timeout"):
            usual_trades(model, images, labels, 0.03)
    distributed.barrier()
    distributed.destroy_process_group()


def test_distributed_data_parallel_with_default_arguments(tmp_path):
    torch.multiprocessing.spawn(on_two_ranks, (tmp_path / "store",), nprocs=2)


@pytest.mark.parametrize("way", ["checkpoint", "numpy"])
def test_large_activations_that_are_computed_again_keep_their_gradients(way):
    class Unusual(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.norm = nn.Conv2d(3, 32, 1), nn.BatchNorm2d(32)
            self.last = nn.Conv2d(32, 32, 3, padding=1)

        def block(self, maps):
            maps = self.norm(maps).relu()
            if way == "numpy":
                maps.detach().numpy()[:, 8:] = 0
            return self.last(maps).sin().mean((2, 3))

        def forward(self, images):
            if way == "numpy":
                return self.block(self.stem(images))
            return checkpoint(self.block, self.stem(images), use_reentrant=False)

    torch.manual_seed(0)
    model, images, labels = Unusual(), torch.rand(16, 3, 32, 32), torch.arange(16)
    twin = copy.deepcopy(model)
    temper.trades_loss(model, images, labels, epsilon=0).backward()
    usual_trades(twin, images, labels, 0).backward()
    assert (gradients(model) - gradients(twin)).norm() < 1e-3 * gradients(twin).norm()
