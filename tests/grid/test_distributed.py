import copy
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

from kan_fast import KAN, derivatives, refine, update_grid
from tests.grid.oracle import assert_same_state, state_of
from tests.support import Wired


def run_rank(rank, store):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    start, x = KAN([2, 3, 1], dtype=torch.float64), torch.randn(90, 2, dtype=torch.float64)
    x[:30] += 3
    pooled, own = copy.deepcopy(start), x[:30] if rank else x[30:]
    update_grid(pooled, x, margin=0.01)
    dist.init_process_group("gloo", store, timedelta(seconds=60), world_size=2, rank=rank)

    for update in (
        lambda wrapped: update_grid(wrapped, own, margin=0.01),
        lambda wrapped: update_grid(wrapped.module, x if rank else x[:0], margin=0.01),
        lambda wrapped: wrapped(own, update_grid=True).sum().backward(),
    ):
        wrapped = DistributedDataParallel(copy.deepcopy(start))
        update(wrapped)
        torch.testing.assert_close(wrapped.module.state_dict(), pooled.state_dict())
        states = [None, None]
        dist.all_gather_object(states, wrapped.module.state_dict())
        assert_same_state(wrapped.module, states[1 - rank])

    before = state_of(wrapped)
    with pytest.raises(ValueError, match="column 0"):
        update_grid(wrapped, own / rank)  # infinite on one rank alone
    assert_same_state(wrapped, before)
    if rank:
        update_grid(start, own, distributed=False)
        assert start.layers[0].grid[0, 3] == pytest.approx(float(own[:, 0].min()), abs=0.01)
    for layer_by_layer in (False, True):
        check_sharded(layer_by_layer, rank)
    check_sharded_derivatives(rank)
    older = FullyShardedDataParallel(KAN([2, 1]), device_id=torch.device("cpu"))
    with pytest.raises(ValueError, match="sharded by FSDP"):
        update_grid(older, own.float())
    dist.destroy_process_group()


def check_sharded(layer_by_layer, rank):
    """Training steps on either side of a grid update, beside one process with all the rows."""
    torch.manual_seed(1)
    plain, x = KAN([3, 5, 1], dtype=torch.float64), 2 * torch.randn(60, 3, dtype=torch.float64)
    sharded, own, mesh = copy.deepcopy(plain), x.chunk(2)[rank], init_device_mesh("cpu", (2,))
    for module in [*sharded.layers] * layer_by_layer + [sharded]:
        fully_shard(module, mesh=mesh)
    for model, rows in ((plain, x), (sharded, own)):
        optimiser = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(3):
            optimiser.zero_grad()
            model(rows).square().mean().backward()
            optimiser.step()
            if step == 1:
                update_grid(model, rows, distributed=model is sharded)
    torch.testing.assert_close(sharded(x), plain(x))

    with pytest.raises(ValueError, match="column 0"):
        update_grid(sharded, own / rank)
    for refused in (lambda: refine(sharded, 9), lambda: sharded.layers[0].update_grid(own)):
        with pytest.raises(ValueError, match="sharded by FSDP"):
            refused()
    torch.testing.assert_close(sharded(x), plain(x))


def check_sharded_derivatives(rank):
    """They train from inside the sharded module's forward, and are refused from outside."""
    torch.manual_seed(2)
    plain = Wired(lambda m, x: derivatives(m.f, x, [(0, 0)])[0].square(), f=KAN([2, 3, 1]))
    mesh, x = init_device_mesh("cpu", (2,)), torch.randn(8, 2)
    sharded = fully_shard(copy.deepcopy(plain), mesh=mesh)
    plain(x).mean().backward()
    sharded(x.chunk(2)[rank]).mean().backward()
    for found, expected in zip(sharded.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(found.grad.full_tensor(), expected.grad)

    network = fully_shard(copy.deepcopy(plain.f), mesh=mesh)
    with torch.no_grad():
        torch.testing.assert_close(*(derivatives(m, x, [(0,)]) for m in (network, plain.f)))
    for model in (network, lambda x: 2 * network(x)):
        with pytest.raises(ValueError, match="inside the forward of the sharded module"):
            derivatives(model, x, [(0,)])
    torch.testing.assert_close(network(x), plain.f(x))


@pytest.mark.skipif(not dist.is_available(), reason="this torch has no distributed package")
def test_every_rank_ends_with_the_knots_of_the_pooled_rows(tmp_path):
    torch.multiprocessing.spawn(run_rank, ((tmp_path / "store").as_uri(),), nprocs=2)
