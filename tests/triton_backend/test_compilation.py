"""What the kernels compile to, for GPUs that need not be present."""

import re
from functools import partial

import pytest
import torch

from kan_fast.backends import selfcheck
from kan_fast.backends.plan import Term, make_plan
from kan_fast.backends.triton import tiles
from kan_fast.bases import RBF, BSpline, Chebyshev, Jacobi, Rational
from tests.triton_backend import compiling, support

SHARED_BYTES = {75: 64 * 1024, 80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}
FUSED = ("forward", "input_gradient", "weight_gradient")
DTYPES = {
    "half": torch.bfloat16,
    "tf32": torch.float32,
    "single": torch.float32,
    "double": torch.float64,
}


@pytest.fixture(scope="module")
def call():
    with support.worker(TRITON_INTERPRET="0") as call:
        yield call


def layer(call, *arguments, **options):
    return call(partial(compiling.layer, *arguments, **options))


def assert_sound(binaries, architecture, spilled=32):
    """By default a few spilled words pass: ptxas trades them for more resident warps."""
    assert binaries
    for binary in binaries:
        assert binary.shared <= SHARED_BYTES[architecture], binary
        assert binary.stack <= spilled, binary
        assert not re.search(r"\b(atom|red)\.", binary.ptx), binary
        # Triton has had races where products stay in flight, which no test here could see.
        assert not re.search(r"wgmma\.wait_group\S* +[1-9]", binary.ptx), binary
        assert not re.search(r"arith\.muli .*xi32>", binary.ttir), f"32-bit offsets in {binary}"


def matrix_instructions(binary):
    """Each kind of them, as (instruction, operand type)."""
    found = re.findall(r"\b(wgmma|mma)\.(?:mma_async\.)?sync\S*\.f\d\d\.(\w+)\.", binary.ptx)
    return set(found)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("arithmetic", tiles.FUSED)
def test_every_fused_tile(call, arithmetic, architecture):
    table = tiles.FUSED[arithmetic]
    shapes = [(64, 64, width) for width in sorted({tile.outputs for tile in table["forward"]})]
    options = {"tf32": arithmetic in ("tf32", "half"), "only": FUSED}
    binaries = layer(call, architecture, BSpline(), DTYPES[arithmetic], shapes, **options)

    assert {(b.name, b.tile) for b in binaries} == {(k, t) for k in FUSED for t in table[k]}
    # The tiles are cut for an H100, whose matrix operands need no registers.
    assert_sound(binaries, architecture, spilled=32 if architecture == 90 else 256)
    instruction = "wgmma" if architecture == 90 else "mma"
    expected = {
        "half": {(instruction, "bf16")},
        "tf32": {(instruction, "tf32")},
        "single": set(),
        "double": {("mma", "f64")},
    }
    for binary in binaries:
        assert matrix_instructions(binary) == expected[arithmetic], binary
        assert ("tf32" in binary.ptx) == (arithmetic == "tf32"), binary
        # The oldest GPUs multiply every type as "single" or "double".
        assert binary.shared <= SHARED_BYTES[86 if arithmetic in ("half", "tf32") else 75], binary


@pytest.mark.parametrize("basis", [Chebyshev(2), Rational(1, "jacobi")], ids=["tanh", "algebraic"])
def test_float64_takes_no_constant_through_float32(call, basis):
    """The compiler rounds a named Python float to float32, where the interpreter may not."""
    options = {"term": Term(0, 3), "only": ("expand",)}
    (binary,) = layer(call, 90, basis, torch.float64, [(256, 64, 256)], **options)
    assert "f64" in binary.ttir
    assert not re.search(r"[x <]f32\b", binary.ttir)


@pytest.mark.parametrize(
    ("architecture", "basis"), [(80, RBF(2)), (90, Rational(1, "jacobi"))], ids=["80", "90"]
)
def test_the_narrower_tiles_of_high_orders(call, architecture, basis):
    options = {"term": Term(0, 2, (1,)), "only": (*FUSED[:2], "expand", "contract")}
    shapes = [(64, 64, 64), (64, 64, 128), (256, 64, 256)]
    binaries = layer(call, architecture, basis, torch.bfloat16, shapes, **options)
    assert all(matrix_instructions(binary) for binary in binaries if binary.name in FUSED)
    binaries += layer(call, architecture, basis, torch.float32, shapes[:1], **options)
    assert_sound(binaries, architecture)


@pytest.mark.parametrize("architecture", [80, 90])
def test_the_kernels_with_no_product(call, architecture):
    binaries = layer(call, architecture, BSpline(), torch.bfloat16, [(8192, 1024, 1024)])
    assert {binary.name for binary in binaries} == {"fold", "expand", "contract", "unfold"}
    assert_sound(binaries + call(compiling.solver, architecture, BSpline()), architecture)


@pytest.mark.parametrize(
    ("architecture", "basis", "dtype", "shape"),
    [
        (75, Chebyshev(2), torch.float16, (64, 64, 64)),
        (86, Jacobi(2, squash=False), torch.float32, (1, 1, 1)),
    ],
    ids=["75", "86"],
)
def test_gpus_with_little_shared_memory(call, architecture, basis, dtype, shape):
    binaries = layer(call, architecture, basis, dtype, [shape], every_tile=False)
    assert_sound(binaries, architecture, spilled=256)


@pytest.mark.parametrize(("inputs", "outputs"), [(1024, 1024), (784, 64)])
def test_every_batch_size_runs_the_binaries_that_the_self_check_ran(call, inputs, outputs):
    def hashes(shapes):
        binaries = layer(call, 90, BSpline(), torch.bfloat16, shapes, every_tile=False)
        return {binary.hash for binary in binaries}

    plan = make_plan(BSpline().family, "silu", (Term(0, 0),))
    small = selfcheck.EdgeTrial(plan, torch.bfloat16, inputs, 8, outputs, True).shrunk()
    checked = hashes([(rows, small.inputs, small.outputs) for rows in selfcheck.ROWS])
    assert hashes([(rows, inputs, outputs) for rows in (1, 16, 129, 4096, 3_000_001)]) == checked
