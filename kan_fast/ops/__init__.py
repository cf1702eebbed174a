"""Differentiable operations: routing and autograd rules, written once for all back ends."""
