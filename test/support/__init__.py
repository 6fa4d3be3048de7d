"""Harnesses and data builders that tests and benchmarks share."""
