"""Data collection, and training of the dynamics model, the actor-critic and the estimators."""
