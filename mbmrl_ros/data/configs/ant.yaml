# Gymnasium's Ant, which runs along the world's x axis.
robot: ant
checkpoint: ant
steps: 1000
fault_step: 500
top_speed: 5.5
horizon: 5
samples: 64
iterations: 1
spread: 0.06

rounds: 50
round_episodes: 12
planned_episodes: 1
width: 320
guide_width: 192
foresight: 2
imagined_steps: 12
exploration: 0.2
fit_updates: 500
guide_updates: 550
meta_updates: 20
