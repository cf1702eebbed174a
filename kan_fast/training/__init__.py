"""Optimisers for least-squares problems, shared by the solver and by data fitting."""
