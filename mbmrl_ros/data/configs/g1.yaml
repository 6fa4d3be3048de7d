# A Unitree G1 whose legs follow cmd_vel, from its IMU and encoders.
robot: g1
checkpoint: g1
task: follow
# The evaluation's command, and the joint that it disables.
cmd_vel: 0.5
joint: right_ankle_roll_joint
# Planning.
horizon: 8
samples: 32
iterations: 1
spread: 0.05
warm_start: 0.5
# Training. The counts are for each of 50 rounds.
width: 256
guide_width: 192
ppo_steps: 1000000
round_episodes: 12
planned_episodes: 0
exploration: 0.09
fit_updates: 240
