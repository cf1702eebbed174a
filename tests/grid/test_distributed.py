import copy
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from kan_fast import KAN, update_grid
from tests.grid.oracle import assert_same_state, state_of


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
    dist.destroy_process_group()


@pytest.mark.skipif(not dist.is_available(), reason="this torch has no distributed package")
def test_every_rank_ends_with_the_knots_of_the_pooled_rows(tmp_path):
    torch.multiprocessing.spawn(run_rank, ((tmp_path / "store").as_uri(),), nprocs=2)
