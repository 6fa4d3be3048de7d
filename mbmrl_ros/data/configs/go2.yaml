# A Unitree Go2 that follows cmd_vel, from its IMU and encoders.
robot: go2
task: follow
checkpoint: go2
cmd_vel: 0.5
interface: unitree
joint: FR_calf_joint
horizon: 8
samples: 32
iterations: 1
spread: 0.05
warm_start: 0.5

rounds: 50
round_episodes: 28
planned_episodes: 1
width: 256
guide_width: 192
ppo_steps: 3000000
imagined_steps: 12
exploration: 0.09
fit_updates: 570
guide_updates: 400
meta_updates: 30
