# A Unitree G1, as `mbmrl init` derives it from Unitree's g1_29dof_rev_1_0.urdf.
# Units are m, s, rad and N·m. docs/robots.md explains each key.
name: g1
# The maker's links, inertias and joints, with plain collision shapes.
mjcf: mbmrl_ros:g1.xml
# The control period.
dt: 0.02
# The base's height and velocity are estimated from the IMU and the encoders.
senses: imu
# The legs' joints in the order of an action, each with its torque limit.
joints:
  left_hip_pitch_joint: 88.0
  left_hip_roll_joint: 139.0
  left_hip_yaw_joint: 88.0
  left_knee_joint: 139.0
  left_ankle_pitch_joint: 35.0
  left_ankle_roll_joint: 35.0
  right_hip_pitch_joint: 88.0
  right_hip_roll_joint: 139.0
  right_hip_yaw_joint: 88.0
  right_knee_joint: 139.0
  right_ankle_pitch_joint: 35.0
  right_ankle_roll_joint: 35.0
# The geoms that touch the floor.
feet: [left_foot, right_foot]
# The angles when standing, around which the targets lie.
stance:
  left_hip_pitch_joint: -0.16
  left_hip_roll_joint: 0.0
  left_hip_yaw_joint: 0.0
  left_knee_joint: 0.36
  left_ankle_pitch_joint: -0.2
  left_ankle_roll_joint: 0.0
  right_hip_pitch_joint: -0.16
  right_hip_roll_joint: 0.0
  right_hip_yaw_joint: 0.0
  right_knee_joint: 0.36
  right_ankle_pitch_joint: -0.2
  right_ankle_roll_joint: 0.0
# The other joints stay at these angles. On a robot, their own drives must hold them.
held:
  waist_yaw_joint: 0.0
  waist_roll_joint: 0.0
  waist_pitch_joint: 0.0
  left_shoulder_pitch_joint: 0.0
  left_shoulder_roll_joint: 0.0
  left_shoulder_yaw_joint: 0.0
  left_elbow_joint: 0.0
  left_wrist_roll_joint: 0.0
  left_wrist_pitch_joint: 0.0
  left_wrist_yaw_joint: 0.0
  right_shoulder_pitch_joint: 0.0
  right_shoulder_roll_joint: 0.0
  right_shoulder_yaw_joint: 0.0
  right_elbow_joint: 0.0
  right_wrist_roll_joint: 0.0
  right_wrist_pitch_joint: 0.0
  right_wrist_yaw_joint: 0.0
# The drives' gains, and how far a target may be from the stance.
pd:
  kp:
    left_hip_pitch_joint: 230.0
    left_hip_roll_joint: 153.0
    left_hip_yaw_joint: 96.8
    left_knee_joint: 230.0
    left_ankle_pitch_joint: 230.0
    left_ankle_roll_joint: 38.5
    right_hip_pitch_joint: 230.0
    right_hip_roll_joint: 153.0
    right_hip_yaw_joint: 96.8
    right_knee_joint: 230.0
    right_ankle_pitch_joint: 230.0
    right_ankle_roll_joint: 38.5
  kd:
    left_hip_pitch_joint: 4.14
    left_hip_roll_joint: 2.75
    left_hip_yaw_joint: 1.74
    left_knee_joint: 4.14
    left_ankle_pitch_joint: 4.14
    left_ankle_roll_joint: 0.693
    right_hip_pitch_joint: 4.14
    right_hip_roll_joint: 2.75
    right_hip_yaw_joint: 1.74
    right_knee_joint: 4.14
    right_ankle_pitch_joint: 4.14
    right_ankle_roll_joint: 0.693
  reach:
    left_hip_pitch_joint: 0.9
    left_hip_roll_joint: 0.45
    left_hip_yaw_joint: 0.45
    left_knee_joint: 0.9
    left_ankle_pitch_joint: 0.548
    left_ankle_roll_joint: 0.45
    right_hip_pitch_joint: 0.9
    right_hip_roll_joint: 0.45
    right_hip_yaw_joint: 0.45
    right_knee_joint: 0.9
    right_ankle_pitch_joint: 0.548
    right_ankle_roll_joint: 0.45
# The ranges of cmd_vel, and the gait: the base's height, the feet's lift, strides per second and
# each foot's phase. The rest are weights of costs, and a time constant.
follow:
  forward: [-0.53, 1.1]
  left: [-0.32, 0.32]
  turn: [-0.8, 0.8]
  height: 0.782
  clearance: 0.0703
  cadence: 1.42
  phases: [0.0, 0.5]
  smoothness: 1.2
  torque_cost: 1.5
  clearance_cost: 1.2
  history: 0.3
# The robot has fallen beyond this tilt, below this height, or on its trunk.
fall:
  pitch: 0.8
  height: 0.508
# The noise on the angles at the start of an episode.
reset:
  position: 0.01
# The guard's limits: beyond a joint's range, on its speed, and on its RMS torque as a fraction of
# its limit.
envelope:
  overtravel: 0.4
  speed: 45
  torque: 0.6
# The simulated drives and sensors. These are typical values, and so is any `rotor`, which adds to
# the model's rotor inertia. Replace those that you have measured.
plant:
  rotor:
    left_hip_pitch_joint: 0.0176
    left_hip_roll_joint: 0.0278
    left_hip_yaw_joint: 0.0176
    left_knee_joint: 0.0278
    left_ankle_pitch_joint: 0.0121
    left_ankle_roll_joint: 0.01
    right_hip_pitch_joint: 0.0176
    right_hip_roll_joint: 0.0278
    right_hip_yaw_joint: 0.0176
    right_knee_joint: 0.0278
    right_ankle_pitch_joint: 0.0121
    right_ankle_roll_joint: 0.01
  latency: 0.01
  latency_error: 0.002
  torque_lag: 0.004
  gain_error: 0.1
  velocity_filter: 0.006
  zero_error: 0.03
  imu_tilt: 0.02
  gyro_bias: 0.01
  self_collision: 1
  corner_speed:
    left_hip_pitch_joint: 16.0
    left_hip_roll_joint: 10.0
    left_hip_yaw_joint: 16.0
    left_knee_joint: 10.0
    left_ankle_pitch_joint: 15.0
    left_ankle_roll_joint: 15.0
    right_hip_pitch_joint: 16.0
    right_hip_roll_joint: 10.0
    right_hip_yaw_joint: 16.0
    right_knee_joint: 10.0
    right_ankle_pitch_joint: 15.0
    right_ankle_roll_joint: 15.0
  no_load_speed:
    left_hip_pitch_joint: 32.0
    left_hip_roll_joint: 20.0
    left_hip_yaw_joint: 32.0
    left_knee_joint: 20.0
    left_ankle_pitch_joint: 30.0
    left_ankle_roll_joint: 30.0
    right_hip_pitch_joint: 32.0
    right_hip_roll_joint: 20.0
    right_hip_yaw_joint: 32.0
    right_knee_joint: 20.0
    right_ankle_pitch_joint: 30.0
    right_ankle_roll_joint: 30.0
# The [minimum, maximum] of each difference from the above in training. For stairs, add `stairs:
# [-0.15, 0.15]`, and raise `ppo_steps` in config.yaml to 3000000.
variation:
  rotor: [-0.00229, 0.0352]
  stiction: [0.0, 0.611]
  damping: [0.0, 0.611]
  motors: [0.75, 1.15]
  latency: [-0.01, 0.01]
  torque_lag: [-0.004, 0.004]
  velocity_filter: [-0.006, 0.01]
  payload: [0, 5.0]
  payload_x: [-0.141, 0.141]
  payload_y: [-0.0846, 0.0846]
  payload_z: [0, 0.246]
  mass: [0.88, 1.12]
  friction: [0.45, 1.5]
  softness: [0.5, 1.5]
  slope: [-0.08, 0.08]
  bumps: [0, 0.0211]
  push: [-0.657, 0.657]
  hanging: [0, 0.2]
  timestep: [0.4, 1]
