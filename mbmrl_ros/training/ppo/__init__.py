"""Model-free training of the policies by PPO, in the batched simulator.

Gradients through the learned model cannot teach skills that depend on collisions which the model
does not see, such as climbing stairs blind or getting up after a fall.
"""
