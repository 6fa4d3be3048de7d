"""A tracing JIT that runs NumPy code on small batches without NumPy's per-call overhead.

A function is traced by running it once on `Symbols`, which record each scalar operation in a graph.
A `Program` then evaluates that graph for any batch in one compiled loop. So the model, the tasks
and the rollouts are written once, as plain array code. This package does not depend on robots.
"""
