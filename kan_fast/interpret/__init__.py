"""Reading a trained model: scores, pruning, pictures and formulas."""
