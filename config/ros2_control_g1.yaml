# ros2_control's side of a G1's legs. Its interfaces are in
# ros2_control_g1.xacro. Give this file to ros2_control_node, and to each spawner:
#
#   ros2 run controller_manager spawner joint_state_broadcaster position_controller \
#     kp_controller kd_controller effort_controller --param-file ros2_control_g1.yaml
#   ros2 run controller_manager spawner imu_sensor_broadcaster \
#     --param-file ros2_control_g1.yaml --controller-ros-args '-r imu_sensor_broadcaster/imu:=imu'
controller_manager:
  ros__parameters:
    update_rate: 500  # Hz. Anything from 50 to 1000; states are thinned to the model's rate.
    # True by default from Kilted on, and then it clamps PD targets. The guard enforces the limits.
    enforce_command_limits: false

    joint_state_broadcaster:
      type: joint_state_broadcaster/JointStateBroadcaster
    imu_sensor_broadcaster:
      type: imu_sensor_broadcaster/IMUSensorBroadcaster
    position_controller:
      type: forward_command_controller/ForwardCommandController
    kp_controller:
      type: forward_command_controller/ForwardCommandController
    kd_controller:
      type: forward_command_controller/ForwardCommandController
    effort_controller:
      type: forward_command_controller/ForwardCommandController

imu_sensor_broadcaster:
  ros__parameters:
    sensor_name: imu
    frame_id: pelvis

# Commands are positional: keep the order of `joints` in the robot's YAML file. ROS's parameter
# files have no aliases, so it is written out each time.
position_controller:
  ros__parameters:
    interface_name: position
    joints: [
      left_hip_pitch_joint, left_hip_roll_joint, left_hip_yaw_joint,
      left_knee_joint, left_ankle_pitch_joint, left_ankle_roll_joint,
      right_hip_pitch_joint, right_hip_roll_joint, right_hip_yaw_joint,
      right_knee_joint, right_ankle_pitch_joint, right_ankle_roll_joint]

kp_controller:
  ros__parameters:
    interface_name: kp
    joints: [
      left_hip_pitch_joint, left_hip_roll_joint, left_hip_yaw_joint,
      left_knee_joint, left_ankle_pitch_joint, left_ankle_roll_joint,
      right_hip_pitch_joint, right_hip_roll_joint, right_hip_yaw_joint,
      right_knee_joint, right_ankle_pitch_joint, right_ankle_roll_joint]

kd_controller:
  ros__parameters:
    interface_name: kd
    joints: [
      left_hip_pitch_joint, left_hip_roll_joint, left_hip_yaw_joint,
      left_knee_joint, left_ankle_pitch_joint, left_ankle_roll_joint,
      right_hip_pitch_joint, right_hip_roll_joint, right_hip_yaw_joint,
      right_knee_joint, right_ankle_pitch_joint, right_ankle_roll_joint]

effort_controller:
  ros__parameters:
    interface_name: effort
    joints: [
      left_hip_pitch_joint, left_hip_roll_joint, left_hip_yaw_joint,
      left_knee_joint, left_ankle_pitch_joint, left_ankle_roll_joint,
      right_hip_pitch_joint, right_hip_roll_joint, right_hip_yaw_joint,
      right_knee_joint, right_ankle_pitch_joint, right_ankle_roll_joint]
