"""A back end that sends each call to a build of `driver.cpp`."""

import torch

from kan_fast.backends.protocol import PIVOT_FLOOR
from kan_fast.backends.results import allocate
from tests.native import ROOT, Program, compile_all, encode, memory_of

BINDINGS = {"module.cpp", "refit_bindings.cpp"}


def build(folder, compiler):
    sources = [path for path in (ROOT / "csrc" / "cpu").glob("*.cpp") if path.name not in BINDINGS]
    sources.append(ROOT / "tests" / "cpu_backend" / "driver.cpp")
    objects = {source: folder / f"{source.stem}.o" for source in sources}
    command = [*compiler.split(), "-std=c++17", "-pthread", "-w"]
    compile_all([*command, "-c", source, "-o", made] for source, made in objects.items())
    compile_all([[*command, *objects.values(), "-o", folder / "driver"]])
    return folder / "driver"


class Standalone(Program):
    def __init__(self, command):
        super().__init__(command)
        self.instruction_sets, self.target = self.read_line().split(), 0

    def each_instruction_set(self):
        """Switches to each in turn."""
        for target, name in enumerate(self.instruction_sets):
            self.target = target
            yield name

    def call(self, function, tensors, numbers):
        arrays = [memory_of(t) if t is not None and t.numel() else bytearray() for t in tensors]
        message = f"{self.target} {function} {len(arrays)} ".encode()
        message += b"".join(b"%d\n%b" % (len(array), bytes(array)) for array in arrays)
        self.send(message + f"{' '.join(map(encode, numbers))}\n".encode())
        for array in arrays:
            self.read_into(array)

    def launch(self, plan, edges, points, cotangents, results, row_stride):
        operands = [t if t is None else t.contiguous() for t in (*edges, *points, *cotangents)]
        family = plan.family._replace(recurrence=sum(plan.family.recurrence, ()))
        sums = [[_flat(term) for term in terms] for terms in (plan.outputs, plan.weights)]
        inputs = [[_flat(term) for term in terms] for terms in plan.inputs]
        numbers = (
            *(*family, plan.activation, sums[0], inputs, sums[1]),
            *(len(points), len(cotangents), len(points[0]), *edges.coefficients.shape),
            *(row_stride, 2, points[0].dtype is torch.float64),
        )
        self.call("run", operands + results, numbers)

    def run(self, plan, edges, points, cotangents):
        results = allocate(plan, edges, points[0])
        self.launch(plan, edges, points, cotangents, results, 0)
        return results

    def point_gradients(self, plan, edges, points, cotangents, rows):
        self.launch(plan, edges, points, cotangents, [rows], rows.stride(0))

    def spline_moments(self, degree, knots, coefficients, new_knots, points, masses):
        inputs, size, outputs = coefficients.shape
        new_size = new_knots.shape[1] - degree - 1
        results = [points.new_empty(inputs, new_size, last) for last in (degree + 1, outputs)]
        sizes = degree, inputs, size, new_size, outputs, points.shape[1]
        self.call(
            "spline_moments", [knots, coefficients, new_knots, points, masses, *results], sizes
        )
        return results

    def add_gram(self, gram, rows):
        self.call("add_gram", [rows, gram], rows.shape)

    def solve_banded(self, band, right):
        solution = torch.empty_like(right)
        self.call(
            "solve_banded", [band, right, solution], (*band.shape, right.shape[2], PIVOT_FLOOR)
        )
        return solution


def _flat(term):
    return " ".join(map(encode, term))
