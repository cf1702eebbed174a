"""Two gloo ranks give the result of one process."""

import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from kan_fast import KAN, fit, pinn
from kan_fast.pinn.problems import load
from kan_fast.training import ranks


def fitted(seed=0, **options):
    torch.manual_seed(seed)
    x = torch.rand(3000, 2, dtype=torch.float64)
    return fit(KAN([2, 5, 1]).double(), x, x.prod(1).sin(), grids=(), steps=4, **options).model(x)


def solved(**options):
    x = torch.linspace(-1, 1, 9)
    return pinn.solve(load("poisson").problem, steps=4, **options)(x=x, y=x[:, None]).u


def run_rank():
    ranks._LEAST_WORK = 2e7  # so that these small jobs are shared
    served, pull = [], ranks._Share.start
    ranks._Share.start = lambda share, *rest: served.append(share) or pull(share, *rest)
    for job in (fitted, solved):
        alone = job(distributed=False)
        assert not served
        torch.testing.assert_close(job(), alone, rtol=0, atol=1e-6)
        assert served
        served.clear()
    with pytest.raises(ValueError, match="different data"):
        fitted(dist.get_rank())
    with pytest.raises(ValueError, match="different data"):
        fitted(validation=0.1 * dist.get_rank())
    with pytest.raises(ValueError, match="different data"):
        fitted(validation=(torch.full((3, 2), dist.get_rank()), torch.arange(3)))
    start = pinn.solve(load("poisson").problem, steps=1, seed=dist.get_rank(), distributed=False)
    with pytest.raises(ValueError, match="different data"):
        solved(start=start)
    backend = ranks._group(dist.group.WORLD)._get_backend(torch.device("cpu"))
    assert backend.options._timeout.days > 1
    with pytest.raises(ValueError, match="model"):
        solved(model="kan")
    dist.destroy_process_group()


@pytest.mark.skipif(not dist.is_available(), reason="this torch has no distributed package")
def test_torchrun():
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, *loopback, "-m", "tests.training.test_ranks"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    run_rank()
