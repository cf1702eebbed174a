"""What kan_fast is timed against, and how. `kan-fast bench` and the suites in `bench/` share it."""
