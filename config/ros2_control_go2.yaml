# ros2_control's side of a Go2: a floating base with PD drives. Its interfaces are in
# ros2_control_go2.xacro. Give this file to ros2_control_node, and to each spawner:
#
#   ros2 run controller_manager spawner joint_state_broadcaster position_controller \
#     kp_controller kd_controller effort_controller --param-file ros2_control_go2.yaml
#   ros2 run controller_manager spawner imu_sensor_broadcaster \
#     --param-file ros2_control_go2.yaml --controller-ros-args '-r imu_sensor_broadcaster/imu:=imu'
controller_manager:
  ros__parameters:
    update_rate: 500  # Hz. Anything from 50 to 1000; states are thinned to the model's rate.
    # True by default from Kilted on, and then the manager throws on a lying Go2, whose calves are
    # beyond the URDF's -2.72 rad. It would also clamp PD targets. The guard enforces the limits.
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
    frame_id: base_link

# Commands are positional: keep the order of `joints` in the robot's YAML file. ROS's parameter
# files have no aliases, so it is written out each time.
position_controller:
  ros__parameters:
    interface_name: position
    joints: [
      FL_hip_joint, FL_thigh_joint, FL_calf_joint,
      FR_hip_joint, FR_thigh_joint, FR_calf_joint,
      RL_hip_joint, RL_thigh_joint, RL_calf_joint,
      RR_hip_joint, RR_thigh_joint, RR_calf_joint]

kp_controller:
  ros__parameters:
    interface_name: kp
    joints: [
      FL_hip_joint, FL_thigh_joint, FL_calf_joint,
      FR_hip_joint, FR_thigh_joint, FR_calf_joint,
      RL_hip_joint, RL_thigh_joint, RL_calf_joint,
      RR_hip_joint, RR_thigh_joint, RR_calf_joint]

kd_controller:
  ros__parameters:
    interface_name: kd
    joints: [
      FL_hip_joint, FL_thigh_joint, FL_calf_joint,
      FR_hip_joint, FR_thigh_joint, FR_calf_joint,
      RL_hip_joint, RL_thigh_joint, RL_calf_joint,
      RR_hip_joint, RR_thigh_joint, RR_calf_joint]

effort_controller:
  ros__parameters:
    interface_name: effort
    joints: [
      FL_hip_joint, FL_thigh_joint, FL_calf_joint,
      FR_hip_joint, FR_thigh_joint, FR_calf_joint,
      RL_hip_joint, RL_thigh_joint, RL_calf_joint,
      RR_hip_joint, RR_thigh_joint, RR_calf_joint]
