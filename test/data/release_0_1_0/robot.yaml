name: walker2d
mjcf: gymnasium:walker2d_v5.xml
dt: 0.01
base: [rootx, rootz, rooty]
base_height: 0
joints:
  thigh_joint: 100
  leg_joint: 100
  foot_joint: 100
  thigh_left_joint: 100
  leg_left_joint: 100
  foot_left_joint: 100
feet: [foot_geom, foot_left_geom]
reward: {forward: 1, action: 0.05, alive: 1}
fall: {pitch: 1.0, height: 0.7, flip: 1.5}
reset: {position: 0.003, velocity: 0.003}
noise: {position: 0.001, velocity: 0.05, base_position: 0.003, base_velocity: 0.02}
