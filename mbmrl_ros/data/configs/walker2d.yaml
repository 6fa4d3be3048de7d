# Gymnasium's Walker2d, which follows cmd_vel's forward speed.
robot: walker2d
task: follow
checkpoint: walker2d
cmd_vel: 1
horizon: 8
samples: 64
iterations: 1
spread: 0.15

rounds: 30
round_episodes: 24
planned_episodes: 1
width: 256
guide_width: 160
imagined_steps: 24
exploration: 0.2
fit_updates: 400
guide_updates: 380
meta_updates: 25
