name: go2
mjcf: mbmrl_ros:go2.xml
dt: 0.02
senses: imu
joints: [
  FL_hip_joint, FL_thigh_joint, FL_calf_joint, FR_hip_joint, FR_thigh_joint, FR_calf_joint,
  RL_hip_joint, RL_thigh_joint, RL_calf_joint, RR_hip_joint, RR_thigh_joint, RR_calf_joint]
feet: [FL, FR, RL, RR]
stance: {"*_hip_joint": 0, "*_thigh_joint": 0.9, "*_calf_joint": -1.8}
lying: {"*_hip_joint": 0, "*_thigh_joint": 1.3, "*_calf_joint": -2.65}
envelope: {overtravel: 0.4, speed: 45, torque: 0.6}
pd:
  kp: 25
  kd: 0.6
  reach: {"*_hip_joint": 1.05, "*_thigh_joint": 2.6, "*_calf_joint": 1.4}
follow:
  forward: [-0.8, 1.6]
  left: [-0.5, 0.5]
  turn: [-1.2, 1.2]
  height: 0.335
  clearance: 0.08
  cadence: 2.2
  phases: [0, 0.5, 0.5, 0]
  smoothness: 1.2
  torque_cost: 1.5
  clearance_cost: 2.4
  history: 0.3
fall: {pitch: 1.0, trunk: 1}
reset: {position: 0.03}
plant:
  latency: 0.01
  latency_error: 0.002
  torque_lag: 0.004
  gain_error: 0.1
  gear_loss: 0.148
  corner_speed: {"*": 13.5, "*_calf_joint": 7.04}
  no_load_speed: {"*": 30, "*_calf_joint": 15.65}
  velocity_filter: 0.006
  zero_error: 0.03
  imu_tilt: 0.02
  gyro_bias: 0.01
  self_collision: 1
variation:
  rotor: [-0.035, 0.025]
  stiction: [-0.55, 0.7]
  damping: [-0.25, 2.1]
  motors: [0.75, 1.15]
  latency: [-0.01, 0.013]
  torque_lag: [-0.004, 0.008]
  velocity_filter: [-0.006, 0.01]
  payload: [0, 5]
  payload_x: [-0.2, 0.2]
  payload_y: [-0.16, 0.16]
  payload_z: [0, 0.15]
  mass: [0.88, 1.12]
  friction: [0.45, 1.5]
  rolling: [0.02, 1.5]
  softness: [0.5, 1.5]
  gain_error: [-0.1, 0.05]
  gear_loss: [-0.148, 0.1]
  slope: [-0.22, 0.22]
  bumps: [0, 0.05]
  stairs: [-0.19, 0.19]
  push: [-1.3, 1.3]
  hanging: [0, 0.2]
  timestep: [0.4, 1]
