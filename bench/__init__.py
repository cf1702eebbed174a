"""Benchmark suites. Each `test_NAME.py` times its entries, and its `report` writes their table."""
