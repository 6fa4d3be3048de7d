# Usukura and Nobuhara's method: MAML with one step size, and CEM without an actor-critic.
checkpoint: paper
adapter: blend
k: 0.0625
guide: false
top_speed: off
horizon: 10
samples: 512
iterations: 1
elites: 32
spread: 0.6
correlation: 0.2

rounds: 12
round_episodes: 10
planned_episodes: 10
width: 128
loss_function: squared
step_size: 0.01
fit_updates: 0
guide_updates: 0
meta_updates: 1500
