"""A simulator for thousands of robots at once, in which policies train by model-free RL.

It is plain array code, which `jit` compiles for the CPU or the GPU. It supports a floating base
with hinges and a PD drive. Every array has the shape (robots, values) unless stated otherwise.
"""
