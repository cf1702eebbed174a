"""Formulas as trees with constants to fit, and a search among them. They know nothing of KANs."""
