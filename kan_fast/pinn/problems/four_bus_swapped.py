"""The four-bus grid with its loads in the order of Shuai and Li (2024): bus 4 slips poles."""

from kan_fast.pinn.problems.four_bus import four_bus, integrate

POWERS = (0.1, 0.2, -0.1, -0.2)

problem = four_bus(POWERS)
reference = integrate(POWERS, values=2001)  # the moment of a slip is very sensitive to `a`
