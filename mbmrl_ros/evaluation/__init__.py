"""The evaluation protocol, parameter sweeps and timing benchmarks."""
