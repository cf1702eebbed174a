"""Helmholtz's equation with six waves along each side."""

from functools import partial

from kan_fast.pinn.problems import helmholtz

problem = helmholtz.helmholtz(a=6, b=6)
reference = partial(helmholtz.reference, a=6, b=6)
