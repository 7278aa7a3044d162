"""Real parts for tests and benchmarks to run on."""
