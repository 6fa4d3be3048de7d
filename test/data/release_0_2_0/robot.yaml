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
  reach: {"*_hip_joint": 0.8, "*_thigh_joint": 1.2, "*_calf_joint": 1.4}
follow:
  forward: [-0.8, 1.6]
  left: [-0.5, 0.5]
  turn: [-1.2, 1.2]
  height: 0.3
  clearance: 0.08
  cadence: 2.2
  phases: [0, 0.5, 0.5, 0]
  smoothness: 1.2
fall: {pitch: 1.0, trunk: 1}
reset: {position: 0.03}
variation:
  rotor: [-0.007, 0.04]
  stiction: [-0.17, 1.3]
  dampers: [0.1, 6]
  payload: [0, 4]
  mass: [0.88, 1.12]
  balance: [-0.04, 0.04]
  friction: [0.45, 1.5]
  slope: [-0.22, 0.22]
  bumps: [0, 0.04]
  push: [-1.3, 1.3]
  timestep: [0.4, 1]
