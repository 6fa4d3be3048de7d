<?xml version="1.0"?>
<!--
Include this in a Go2's URDF, and name your hardware plugin. Each motor must apply
effort + kp (position - angle) - kd velocity. The IMU's readings are in the base's axes.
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

  <ros2_control name="go2" type="system">
    <hardware><plugin>mock_components/GenericSystem</plugin></hardware>
    <xacro:driven name="FL_hip_joint"/>
    <xacro:driven name="FL_thigh_joint"/>
    <xacro:driven name="FL_calf_joint"/>
    <xacro:driven name="FR_hip_joint"/>
    <xacro:driven name="FR_thigh_joint"/>
    <xacro:driven name="FR_calf_joint"/>
    <xacro:driven name="RL_hip_joint"/>
    <xacro:driven name="RL_thigh_joint"/>
    <xacro:driven name="RL_calf_joint"/>
    <xacro:driven name="RR_hip_joint"/>
    <xacro:driven name="RR_thigh_joint"/>
    <xacro:driven name="RR_calf_joint"/>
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
