"""Ten textbook problems in physical units, with closed forms. None of them is a built-in."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, cos, cosh, exp, pi, sin, sinh

from kan_fast.pinn import Box, Condition, Problem, Table


class Textbook(NamedTuple):
    problem: Problem
    exact: Callable[..., dict[str, Tensor]]  # in torch, so that it can be differentiated


def _root(function, slope, guess: Tensor) -> Tensor:
    for _ in range(12):
        guess = guess - function(guess) / slope(guess)
    return guess


def rail_on_ballast() -> Textbook:
    """A pinned beam on an elastic foundation under an even load; metres and newtons."""
    length, stiffness, foundation, load = 12.0, 6.4e6, 4e7, 2e4
    domain = Box(x=(0, length))
    problem = Problem(
        domain,
        fields=["w"],
        equations=lambda p: stiffness * p.w_xxxx + foundation * p.w - load,
        conditions=[Condition(domain.boundary, lambda p: [p.w, stiffness * p.w_xx])],
    )

    def exact(x):
        k = (foundation / (4 * stiffness)) ** 0.25
        left, right = k * x, k * (length - x)
        ends = cosh(left) * cos(right) + cosh(right) * cos(left)
        return {
            "w": load / foundation * (1 - ends / (math.cosh(k * length) + math.cos(k * length)))
        }

    return Textbook(problem, exact)


def pin_fin() -> Textbook:
    """A steel pin that loses heat from its side and its tip; metres and kelvin."""
    length, diameter, k, h, base, air = 0.08, 0.004, 16.0, 60.0, 393.15, 298.15
    area, perimeter = pi * diameter**2 / 4, pi * diameter
    domain = Box(x=(0, length))
    problem = Problem(
        domain,
        fields=["T"],
        equations=lambda p: k * area * p.T_xx - h * perimeter * (p.T - air),
        conditions=[
            Condition(domain.at(x=0), lambda p: p.T - base),
            Condition(domain.at(x=length), lambda p: k * p.T_x + h * (p.T - air)),
        ],
    )

    def exact(x):
        m = math.sqrt(h * perimeter / (k * area))

        def shape(x):
            return cosh(m * (length - x)) + h / (m * k) * sinh(m * (length - x))

        return {"T": air + (base - air) * shape(x) / shape(0 * x)}

    return Textbook(problem, exact)


def guitar_string() -> Textbook:
    """A damped string let go from rest in two of its modes; metres and seconds."""
    length, tension, density, drag = 0.65, 80.0, 3.9e-3, 0.15
    amplitudes = {1: 2e-3, 3: -4e-4}
    domain = Box(x=(0, length), t=(0, 0.015))

    def pluck(x):
        return sum(size * sin(n * pi * x / length) for n, size in amplitudes.items())

    problem = Problem(
        domain,
        fields=["y"],
        equations=lambda p: density * p.y_tt + drag * p.y_t - tension * p.y_xx,
        conditions=[
            Condition(domain.initial, lambda p: [p.y - pluck(p.x), p.y_t]),
            Condition(domain.boundary, lambda p: p.y),
        ],
    )

    def exact(x, t):
        y, decay = 0, drag / (2 * density)
        for n, size in amplitudes.items():
            w = math.sqrt(tension / density * (n * pi / length) ** 2 - decay**2)
            y = y + size * sin(n * pi * x / length) * (cos(w * t) + decay / w * sin(w * t))
        return {"y": y * exp(-decay * t)}

    return Textbook(problem, exact)


def ringing_circuit() -> Textbook:
    """A series RLC circuit for eight periods after it is switched on; volts and amperes."""
    resistance, inductance, capacitance, supply = 22.0, 1e-3, 1e-8, 12.0
    domain = Box(t=(0, 160e-6))
    problem = Problem(
        domain,
        fields=["V", "I"],
        equations=lambda p: [
            capacitance * p.V_t - p.I,
            inductance * p.I_t + resistance * p.I + p.V - supply,
        ],
        conditions=[Condition(domain.initial, lambda p: [p.V, p.I])],
    )

    def exact(t):
        decay = resistance / (2 * inductance)
        w = math.sqrt(1 / (inductance * capacitance) - decay**2)
        return {
            "V": supply * (1 - exp(-decay * t) * (cos(w * t) + decay / w * sin(w * t))),
            "I": supply / (w * inductance) * exp(-decay * t) * sin(w * t),
        }

    return Textbook(problem, exact)


def satellite_orbit() -> Textbook:
    """Two turns of an ellipse about the Earth, from perigee; metres and seconds."""
    gravity, axis, e = 3.986e14, 1.1e7, 0.35
    rate, perigee = math.sqrt(gravity / axis**3), axis * (1 - e)
    speed = math.sqrt(gravity * (1 + e) / perigee)
    domain = Box(t=(0, 4 * pi / rate))

    def newton(p):
        pull = gravity / (p.x**2 + p.y**2) ** 1.5
        return [p.x_tt + pull * p.x, p.y_tt + pull * p.y]

    launch = Condition(domain.initial, lambda p: [p.x - perigee, p.y, p.x_t, p.y_t - speed])

    def exact(t):
        angle = _root(lambda a: a - e * sin(a) - rate * t, lambda a: 1 - e * cos(a), rate * t)
        return {"x": axis * (cos(angle) - e), "y": axis * math.sqrt(1 - e**2) * sin(angle)}

    return Textbook(Problem(domain, ["x", "y"], newton, [launch]), exact)


def double_layer() -> Textbook:
    """Poisson-Boltzmann in 1 mM salt water beside a charged wall; metres and volts."""
    permittivity, charge, thermal, wall, depth = 6.95e-10, 9.6485e4, 0.0257, 0.1, 0.4e-6
    domain = Box(x=(0, depth))
    problem = Problem(
        domain,
        fields=["phi"],
        equations=lambda p: permittivity * p.phi_xx - 2 * charge * sinh(p.phi / thermal),
        conditions=[
            Condition(domain.at(x=0), lambda p: p.phi - wall),
            Condition(domain.at(x=depth), lambda p: p.phi),
        ],
    )

    def exact(x):
        fade = exp(-x * math.sqrt(2 * charge / (permittivity * thermal)))
        return {"phi": 4 * thermal * torch.atanh(math.tanh(wall / (4 * thermal)) * fade)}

    return Textbook(problem, exact)


def river_spill() -> Textbook:
    """A pollutant is carried, dispersed and broken down for an hour; metres and kg/m³."""
    speed, dispersion, decay, peak, site, width = 0.8, 15.0, 1e-4, 2e-3, 900.0, 100.0
    domain = Box(x=(0, 6500), t=(0, 3600))
    problem = Problem(
        domain,
        fields=["c"],
        equations=lambda p: p.c_t + speed * p.c_x - dispersion * p.c_xx + decay * p.c,
        conditions=[
            Condition(
                domain.initial, lambda p: p.c - peak * exp(-(((p.x - site) / width) ** 2) / 2)
            ),
            Condition(domain.at(x=0), lambda p: p.c),
            Condition(domain.at(x=6500), lambda p: p.c_x),
        ],
    )

    def exact(x, t):
        variance = width**2 + 2 * dispersion * t
        cloud = exp(-((x - site - speed * t) ** 2) / (2 * variance) - decay * t)
        return {"c": peak * width / variance.sqrt() * cloud}

    return Textbook(problem, exact)


def trapped_electron() -> Textbook:
    """A wave packet swings once in a harmonic well; SI units throughout."""
    hbar, mass, w = 1.054571817e-34, 9.1093837e-31, 1e13
    width = math.sqrt(hbar / (mass * w))
    height, shift = (pi * width**2) ** -0.25, 2.0  # the shift is in widths
    domain = Box(x=(-9.5 * width, 9.5 * width), t=(0, 2 * pi / w))

    def schrodinger(p):
        kinetic = -(hbar**2) / (2 * mass) * (p.re_xx + 1j * p.im_xx)
        potential = mass * w**2 * p.x**2 / 2 * (p.re + 1j * p.im)
        return 1j * hbar * (p.re_t + 1j * p.im_t) - kinetic - potential

    def packet(x, centre):
        return height * exp(-((x / width - centre) ** 2) / 2)

    conditions = [
        Condition(domain.initial, lambda p: [p.re - packet(p.x, shift), p.im]),
        Condition(domain.boundary, lambda p: [p.re, p.im]),
    ]

    def exact(x, t):
        phase = shift**2 * sin(2 * w * t) / 4 - shift * x / width * sin(w * t) - w * t / 2
        size = packet(x, shift * cos(w * t))
        return {"re": size * cos(phase), "im": size * sin(phase)}

    return Textbook(Problem(domain, ["re", "im"], schrodinger, conditions), exact)


def silicon_die() -> Textbook:
    """A chip heated unevenly on top, cooled below and insulated around; microns, watts, kelvin."""
    a, b, thickness = 4000.0, 3000.0, 500.0
    k, h, coolant, mean_flux, uneven_flux = 1.48e-4, 4e-8, 308.15, 1e-6, 8e-7
    domain = Box(x=(0, a), y=(0, b), z=(0, thickness))
    sides = domain.at(x=0) | domain.at(x=a) | domain.at(y=0) | domain.at(y=b)

    def pattern(x, y):
        return uneven_flux * cos(2 * pi * x / a) * cos(pi * y / b)

    problem = Problem(
        domain,
        fields=["T"],
        equations=lambda p: k * (p.T_xx + p.T_yy + p.T_zz),
        conditions=[
            Condition(domain.at(z=thickness), lambda p: k * p.T_z - mean_flux - pattern(p.x, p.y)),
            Condition(domain.at(z=0), lambda p: k * p.T_z - h * (p.T - coolant)),
            Condition(sides, lambda p: p.normal.x * p.T_x + p.normal.y * p.T_y),
        ],
    )

    def exact(x, y, z):
        g = math.hypot(2 * pi / a, pi / b)
        top = k * g * math.sinh(g * thickness) + h * math.cosh(g * thickness)
        depth = (cosh(g * z) + h / (k * g) * sinh(g * z)) / top
        return {"T": coolant + mean_flux * (1 / h + z / k) + pattern(x, y) * depth}

    return Textbook(problem, exact)


def furnace_brick() -> Textbook:
    """A brick under a flame, its conductivity tabulated against temperature; metres and kelvin."""
    a, b, cold, flux = 0.23, 0.11, 350.0, 2.2e4

    def measured(kelvin):  # a quadratic, which the table reproduces exactly
        return 0.8 + 4e-4 * kelvin + 6e-7 * kelvin**2

    rows = range(300, 1701, 200)
    k = Table(rows, [measured(kelvin) for kelvin in rows])
    domain = Box(x=(0, a), y=(0, b))
    problem = Problem(
        domain,
        fields=["T"],
        equations=lambda p: p.diff(k(p.T) * p.T_x, "x") + p.diff(k(p.T) * p.T_y, "y"),
        conditions=[
            Condition(domain.at(y=b), lambda p: k(p.T) * p.T_y - flux * sin(pi * p.x / a)),
            Condition(domain.at(x=0) | domain.at(x=a) | domain.at(y=0), lambda p: p.T - cold),
        ],
    )

    def exact(x, y):
        def kirchhoff(kelvin):  # the integral of the conductivity, which is harmonic
            return 0.8 * kelvin + 2e-4 * kelvin**2 + 2e-7 * kelvin**3

        rise = flux * a / pi * sin(pi * x / a) * sinh(pi * y / a) / math.cosh(pi * b / a)
        return {"T": _root(lambda k: kirchhoff(k) - kirchhoff(cold) - rise, measured, cold + rise)}

    return Textbook(problem, exact)


PROBLEMS = {
    build.__name__.replace("_", "-"): build
    for build in (
        rail_on_ballast,
        pin_fin,
        guitar_string,
        ringing_circuit,
        satellite_orbit,
        double_layer,
        river_spill,
        trapped_electron,
        silicon_die,
        furnace_brick,
    )
}
