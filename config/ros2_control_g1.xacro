<?xml version="1.0"?>
<!--
Include this in a G1's URDF, and name your hardware plugin. Each motor must apply
effort + kp (position - angle) - kd velocity. The IMU's readings are in the pelvis's axes.

No controller commands the waist and the arms. Their commands keep these initial values, which your
plugin must apply: the gait needs them at the angles of `held` in the robot file.
-->
<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <xacro:macro name="driven" params="name">
    <joint name="${name}">
      <state_interface name="position"/>
      <state_interface name="velocity"/>
      <command_interface name="position"/>
      <command_interface name="kp"/>
      <command_interface name="kd"/>
      <command_interface name="effort"/>
    </joint>
  </xacro:macro>

  <xacro:macro name="held" params="name kp kd">
    <joint name="${name}">
      <state_interface name="position"/>
      <state_interface name="velocity"/>
      <command_interface name="position"><param name="initial_value">0</param></command_interface>
      <command_interface name="kp"><param name="initial_value">${kp}</param></command_interface>
      <command_interface name="kd"><param name="initial_value">${kd}</param></command_interface>
    </joint>
  </xacro:macro>

  <ros2_control name="g1" type="system">
    <hardware><plugin>mock_components/GenericSystem</plugin></hardware>
    <xacro:driven name="left_hip_pitch_joint"/>
    <xacro:driven name="left_hip_roll_joint"/>
    <xacro:driven name="left_hip_yaw_joint"/>
    <xacro:driven name="left_knee_joint"/>
    <xacro:driven name="left_ankle_pitch_joint"/>
    <xacro:driven name="left_ankle_roll_joint"/>
    <xacro:driven name="right_hip_pitch_joint"/>
    <xacro:driven name="right_hip_roll_joint"/>
    <xacro:driven name="right_hip_yaw_joint"/>
    <xacro:driven name="right_knee_joint"/>
    <xacro:driven name="right_ankle_pitch_joint"/>
    <xacro:driven name="right_ankle_roll_joint"/>
    <xacro:held name="waist_yaw_joint" kp="300" kd="3"/>
    <xacro:held name="waist_roll_joint" kp="300" kd="3"/>
    <xacro:held name="waist_pitch_joint" kp="300" kd="3"/>
    <xacro:held name="left_shoulder_pitch_joint" kp="80" kd="2"/>
    <xacro:held name="left_shoulder_roll_joint" kp="80" kd="2"/>
    <xacro:held name="left_shoulder_yaw_joint" kp="80" kd="2"/>
    <xacro:held name="left_elbow_joint" kp="80" kd="2"/>
    <xacro:held name="left_wrist_roll_joint" kp="20" kd="1"/>
    <xacro:held name="left_wrist_pitch_joint" kp="20" kd="1"/>
    <xacro:held name="left_wrist_yaw_joint" kp="20" kd="1"/>
    <xacro:held name="right_shoulder_pitch_joint" kp="80" kd="2"/>
    <xacro:held name="right_shoulder_roll_joint" kp="80" kd="2"/>
    <xacro:held name="right_shoulder_yaw_joint" kp="80" kd="2"/>
    <xacro:held name="right_elbow_joint" kp="80" kd="2"/>
    <xacro:held name="right_wrist_roll_joint" kp="20" kd="1"/>
    <xacro:held name="right_wrist_pitch_joint" kp="20" kd="1"/>
    <xacro:held name="right_wrist_yaw_joint" kp="20" kd="1"/>
    <sensor name="imu">
      <state_interface name="orientation.x"/>
      <state_interface name="orientation.y"/>
      <state_interface name="orientation.z"/>
      <state_interface name="orientation.w"/>
      <state_interface name="angular_velocity.x"/>
      <state_interface name="angular_velocity.y"/>
      <state_interface name="angular_velocity.z"/>
      <state_interface name="linear_acceleration.x"/>
      <state_interface name="linear_acceleration.y"/>
      <state_interface name="linear_acceleration.z"/>
    </sensor>
  </ros2_control>
</robot>
