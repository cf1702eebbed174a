"""The lid-driven cavity at Re 2000, where the boundary layers are thin."""

from functools import partial

from kan_fast.pinn.problems import cavity

problem = cavity.cavity(reynolds=2000)
reference = partial(cavity.reference, reynolds=2000)
