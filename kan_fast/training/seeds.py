"""Random numbers that repeat, and leave the user's own as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from kan_fast.arguments import check_integer


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(check_integer("seed", seed, 0))
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
