"""Planning: rollouts through the model, and CEM over them."""
