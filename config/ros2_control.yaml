# ros2_control's side of a planar robot with torque drives. Its interfaces are in ros2_control.xacro.
# Give this file to ros2_control_node, and to the spawner:
#
#   ros2 run controller_manager spawner joint_state_broadcaster effort_controller \
#     --param-file ros2_control.yaml
controller_manager:
  ros__parameters:
    update_rate: 500  # Hz. Anything from 100 to 1000; states are thinned to the model's rate.
    # True by default from Kilted on. The guard enforces the limits, and adapts on what it sent.
    enforce_command_limits: false

    joint_state_broadcaster:
      type: joint_state_broadcaster/JointStateBroadcaster

    effort_controller:
      type: forward_command_controller/ForwardCommandController

effort_controller:
  ros__parameters:
    interface_name: effort
    # The command is positional: keep the order of `joints` in the robot's YAML file.
    joints: [bthigh, bshin, bfoot, fthigh, fshin, ffoot]
