"""Orthogonal polynomials, each given by its three-term recurrence."""

from kan_fast.arguments import check_integer
from kan_fast.backends.plan import Family, Warp
from kan_fast.bases.basis import Basis

MAX_DEGREE = 255

Step = tuple[float, float, float]


class Polynomial(Basis):
    """Polynomials of degrees 0 to `degree` in u = tanh(s), where `grid_range` maps to s in [-1, 1].

    The tanh keeps a stack of layers stable. With `squash=False`, u = s: use that for a first layer
    whose inputs stay inside `grid_range`. A subclass writes `step`, and runs on the kernels.
    """

    def __init__(self, degree: int = 5, *, squash: bool = True) -> None:
        self.degree = check_integer("degree", degree, 1, MAX_DEGREE)
        self.size = self.degree + 1
        self.squash = squash
        steps = [self.step(n) for n in range(self.degree)]
        recurrence = tuple((float(a), float(b), float(c)) for a, b, c in steps)
        self._fuse(Family("polynomial", self.degree, recurrence, self.warp()))

    def __repr__(self) -> str:
        settings = {k: v for k, v in vars(self).items() if k not in ("size", "family", "key")}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in settings.items())})"

    def step(self, n: int) -> Step:
        """(a, b, c) in `P[n + 1] = (a u + b) P[n] - c P[n - 1]`, with `P[0] = 1`."""
        raise NotImplementedError(f"{type(self).__name__} must define step(n)")

    def warp(self) -> Warp:
        return "tanh" if self.squash else "none"


class Chebyshev(Polynomial):
    """Chebyshev polynomials of the first kind."""

    def step(self, n: int) -> Step:
        return (2, 0, 1) if n else (1, 0, 0)


class Legendre(Polynomial):
    """Legendre polynomials."""

    def step(self, n: int) -> Step:
        return jacobi_step(n, 0, 0)


class Hermite(Polynomial):
    """Probabilists' Hermite polynomials over sqrt(n!), which keeps high degrees in scale."""

    def step(self, n: int) -> Step:
        return (n + 1) ** -0.5, 0, (n / (n + 1)) ** 0.5


class Jacobi(Polynomial):
    """Jacobi polynomials, orthogonal under the weight (1 - u)^alpha (1 + u)^beta."""

    def __init__(
        self, degree: int = 5, alpha: float = 1.0, beta: float = 1.0, *, squash: bool = True
    ) -> None:
        self.alpha, self.beta = alpha, beta
        super().__init__(degree, squash=squash)

    def step(self, n: int) -> Step:
        return jacobi_step(n, self.alpha, self.beta)


def jacobi_step(n: int, alpha: float, beta: float) -> Step:
    if not (-1 < alpha < float("inf") and -1 < beta < float("inf")):
        raise ValueError(f"alpha and beta must be finite and above -1, not {alpha} and {beta}")
    if n == 0:
        return (alpha + beta + 2) / 2, (alpha - beta) / 2, 0
    total = 2 * n + alpha + beta
    divisor = 2 * (n + 1) * (n + alpha + beta + 1) * total
    return (
        total * (total + 1) * (total + 2) / divisor,
        (total + 1) * (alpha**2 - beta**2) / divisor,
        2 * (n + alpha) * (n + beta) * (total + 2) / divisor,
    )
