<?xml version="1.0"?>
<!--
Include this in a planar robot's URDF, whose root link is base_link, and name your hardware plugin.
No stock broadcaster publishes odometry, and joint_state_broadcaster drops what the URDF lacks. So
the base's three coordinates are joints here, which the hardware reads from the boom's encoders.
-->
<robot xmlns:xacro="http://www.ros.org/wiki/xacro">
  <link name="odom"/>
  <link name="carriage"/>
  <link name="lift"/>
  <joint name="rootx" type="prismatic">
    <parent link="odom"/> <child link="carriage"/> <axis xyz="1 0 0"/>
    <limit lower="-1e6" upper="1e6" effort="0" velocity="100"/>
  </joint>
  <joint name="rootz" type="prismatic">
    <!-- It reads 0 at the `base_height` of the robot's YAML file. -->
    <origin xyz="0 0 0.7"/>
    <parent link="carriage"/> <child link="lift"/> <axis xyz="0 0 1"/>
    <limit lower="-10" upper="10" effort="0" velocity="100"/>
  </joint>
  <joint name="rooty" type="continuous">
    <parent link="lift"/> <child link="base_link"/> <axis xyz="0 1 0"/>
  </joint>

  <xacro:macro name="sensed" params="name">
    <joint name="${name}">
      <state_interface name="position"/>
      <state_interface name="velocity"/>
    </joint>
  </xacro:macro>
  <xacro:macro name="driven" params="name">
    <joint name="${name}">
      <state_interface name="position"/>
      <state_interface name="velocity"/>
      <command_interface name="effort"/>
    </joint>
  </xacro:macro>

  <ros2_control name="robot" type="system">
    <hardware><plugin>mock_components/GenericSystem</plugin></hardware>
    <xacro:sensed name="rootx"/> <xacro:sensed name="rootz"/> <xacro:sensed name="rooty"/>
    <xacro:driven name="bthigh"/> <xacro:driven name="bshin"/> <xacro:driven name="bfoot"/>
    <xacro:driven name="fthigh"/> <xacro:driven name="fshin"/> <xacro:driven name="ffoot"/>
  </ros2_control>
</robot>
