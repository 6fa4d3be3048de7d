"""The learned components (dynamics model, actor-critic, estimator) and their checkpoint."""
