"""Runs the back end on meta tensors with no GPU: each launch is compiled, and described."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from unittest import mock

import torch

from kan_fast.backends import triton as backend
from kan_fast.backends.plan import Edges, Term, make_plan


@dataclass(frozen=True)
class Binary:
    name: str
    hash: str
    tile: object
    shared: int  # bytes
    stack: int  # bytes for each thread, which is where spilled registers go
    ptx: str = field(repr=False)
    ttir: str = field(repr=False)


@cache
def describe(kernel, tile):
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    stack = int(re.search(r"STACK:(\d+)", usage)[1])
    texts = kernel.asm["ptx"], kernel.asm["ttir"]
    return Binary(kernel.name, kernel.hash, tile, kernel.metadata.shared, stack, *texts)


@contextmanager
def compiled_for(architecture, only=None):
    """Gives a list that gains a `Binary` for each launch, specialised as it would be on a GPU."""
    import triton
    from triton.backends.compiler import GPUTarget

    binaries, run, capability = [], triton.JITFunction.run, divmod(architecture, 10)

    def compile_only(function, *arguments, grid, warmup, **options):
        if only is None or function.__name__ in only:
            kernel = run(function, *arguments, grid=grid, warmup=True, **options)
            binaries.append(describe(kernel, arguments[-1]))

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: architecture,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", architecture, 32),
        )
    )
    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch("kan_fast.backends.triton.edges.capability", return_value=capability),
    ):
        yield binaries


def layer(architecture, basis, dtype, shapes, term=None, tf32=False, only=None, every_tile=True):
    """What forward and backward launch at each (rows, inputs, outputs). A layer with a `term` has
    no scale and no base term."""
    from kan_fast.backends.triton import products

    def tuned(job, tiles, *_):
        return [job(tile) for tile in (tiles if every_tile else tiles[:1])].pop()

    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    start, terms = (basis.family, "none" if term else "silu"), (term or Term(0, 0),)
    slopes = (terms[0]._replace(order=terms[0].order + 1),)
    with compiled_for(architecture, only) as binaries, mock.patch.object(products, "tuned", tuned):
        for shape in shapes:
            edges, points, cotangents = _operands(basis, dtype, *shape, whole=term is None)
            backend.run(make_plan(*start, terms), edges, points, [])
            backend.run(make_plan(*start, (), (slopes,), terms), edges, points, cotangents)
    return list(dict.fromkeys(binaries))


def solver(architecture, basis):
    """What per-point gradients and grid extension launch."""
    edges, points, cotangents = _operands(basis, torch.float64, 9, 3, 5, whole=True)
    plan = make_plan(basis.family, "silu", weights=(Term(0, 3, (1,)),))
    with compiled_for(architecture) as binaries:
        backend.point_gradients(plan, edges, points, cotangents, points[0].new_empty(9, 999))
        curves = edges.grid, edges.coefficients, edges.grid
        backend.solve_banded(*backend.spline_moments(basis.family.degree, *curves, *points))
    return binaries


def _operands(basis, dtype, rows, inputs, outputs, whole):
    def empty(*shape):
        return torch.empty(shape, dtype=dtype, device="meta")

    grid = basis.make_grid(empty(inputs, 2).to(torch.promote_types(dtype, torch.float32)))
    edge = empty(inputs, outputs) if whole else None
    edges = Edges(grid, empty(inputs, basis.size, outputs), edge, edge)
    return edges, [empty(rows, inputs)] * 2, [empty(rows, outputs)]
