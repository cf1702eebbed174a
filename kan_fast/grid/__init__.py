"""Grid extension: finer or coarser grids, and knots that follow the activations."""
