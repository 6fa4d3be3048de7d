<!--
A Unitree Go2 in plain shapes. Its lengths, masses, inertias, joint ranges and torque limits are the
figures that Unitree Robotics publishes in unitree_mujoco (BSD-3-Clause), rounded. Its joints'
armature, damping and friction are fitted to logs of a real Go2, which the DLS Lab of the Istituto
Italiano di Tecnologia recorded (sim2real-robot-identification, BSD-3-Clause).
-->
<mujoco model="go2">
  <compiler angle="radian"/>
  <option timestep="0.005" cone="elliptic" impratio="100"/>
  <default>
    <joint axis="0 1 0" actuatorfrcrange="-23.7 23.7"/>
    <!-- The robot's parts meet the floor. The robot file's `self_collision` adds the other contacts. -->
    <geom contype="1" conaffinity="0" friction="0.8 0.02 0.01" margin="0.001" rgba="0.75 0.77 0.8 1"/>
    <default class="hip">
      <joint axis="1 0 0" armature="0.01" damping="0.14" frictionloss="0.2" range="-1.0472 1.0472"/>
      <geom type="sphere" size="0.046"/>
    </default>
    <default class="thigh">
      <joint armature="0.015" damping="0.12" frictionloss="0.17"/>
      <geom type="capsule" size="0.017" fromto="0 0 -0.03 0 0 -0.2"/>
    </default>
    <default class="calf">
      <joint armature="0.036" damping="0.31" frictionloss="0.61" range="-2.7227 -0.8378" actuatorfrcrange="-45.43 45.43"/>
      <geom type="capsule" size="0.012" fromto="0.002 0 -0.01 0.018 0 -0.17"/>
    </default>
    <default class="foot">
      <geom type="sphere" size="0.022" pos="-0.002 0 -0.213" condim="6"/>
    </default>
  </default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="64" height="64" rgb1="0.3 0.35 0.4" rgb2="0.4 0.45 0.5"/>
    <material name="tiles" texture="tiles" texuniform="true"/>
  </asset>
  <worldbody>
    <light directional="true" dir="0.2 0.3 -1"/>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1" material="tiles"/>
    <body name="base_link" pos="0 0 0.45">
      <inertial pos="0.0211 0 -0.0054" mass="6.921" fullinertia="0.0245 0.0981 0.107 0 0.0015 0"/>
      <freejoint/>
      <geom name="trunk" type="box" size="0.188 0.047 0.057"/>
      <geom name="head" type="capsule" size="0.047" fromto="0.285 0 0.01 0.293 0 -0.06"/>
      <body name="FL_hip" pos="0.1934 0.0465 0">
        <inertial pos="-0.0054 0.0019 0" mass="0.678" diaginertia="0.00048 0.00088 0.0006"/>
        <joint name="FL_hip_joint" class="hip"/>
        <geom class="hip" pos="0 0.08 0"/>
        <body name="FL_thigh" pos="0 0.0955 0">
          <inertial pos="-0.0037 -0.0223 -0.0327" mass="1.152" fullinertia="0.00584 0.0058 0.00103 0.00009 -0.00029 0.00081"/>
          <joint name="FL_thigh_joint" class="thigh" range="-1.5708 3.4907"/>
          <geom class="thigh"/>
          <body name="FL_calf" pos="0 0 -0.213">
            <inertial pos="0.0063 0 -0.1414" mass="0.2414" diaginertia="0.00146 0.00149 0.00005"/>
            <joint name="FL_calf_joint" class="calf"/>
            <geom class="calf"/>
            <geom name="FL" class="foot"/>
          </body>
        </body>
      </body>
      <body name="FR_hip" pos="0.1934 -0.0465 0">
        <inertial pos="-0.0054 -0.0019 0" mass="0.678" diaginertia="0.00048 0.00088 0.0006"/>
        <joint name="FR_hip_joint" class="hip"/>
        <geom class="hip" pos="0 -0.08 0"/>
        <body name="FR_thigh" pos="0 -0.0955 0">
          <inertial pos="-0.0037 0.0223 -0.0327" mass="1.152" fullinertia="0.00584 0.0058 0.00103 -0.00009 -0.00029 -0.00081"/>
          <joint name="FR_thigh_joint" class="thigh" range="-1.5708 3.4907"/>
          <geom class="thigh"/>
          <body name="FR_calf" pos="0 0 -0.213">
            <inertial pos="0.0063 0 -0.1414" mass="0.2414" diaginertia="0.00146 0.00149 0.00005"/>
            <joint name="FR_calf_joint" class="calf"/>
            <geom class="calf"/>
            <geom name="FR" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RL_hip" pos="-0.1934 0.0465 0">
        <inertial pos="0.0054 0.0019 0" mass="0.678" diaginertia="0.00048 0.00088 0.0006"/>
        <joint name="RL_hip_joint" class="hip"/>
        <geom class="hip" pos="0 0.08 0"/>
        <body name="RL_thigh" pos="0 0.0955 0">
          <inertial pos="-0.0037 -0.0223 -0.0327" mass="1.152" fullinertia="0.00584 0.0058 0.00103 0.00009 -0.00029 0.00081"/>
          <joint name="RL_thigh_joint" class="thigh" range="-0.5236 4.5379"/>
          <geom class="thigh"/>
          <body name="RL_calf" pos="0 0 -0.213">
            <inertial pos="0.0063 0 -0.1414" mass="0.2414" diaginertia="0.00146 0.00149 0.00005"/>
            <joint name="RL_calf_joint" class="calf"/>
            <geom class="calf"/>
            <geom name="RL" class="foot"/>
          </body>
        </body>
      </body>
      <body name="RR_hip" pos="-0.1934 -0.0465 0">
        <inertial pos="0.0054 -0.0019 0" mass="0.678" diaginertia="0.00048 0.00088 0.0006"/>
        <joint name="RR_hip_joint" class="hip"/>
        <geom class="hip" pos="0 -0.08 0"/>
        <body name="RR_thigh" pos="0 -0.0955 0">
          <inertial pos="-0.0037 0.0223 -0.0327" mass="1.152" fullinertia="0.00584 0.0058 0.00103 -0.00009 -0.00029 -0.00081"/>
          <joint name="RR_thigh_joint" class="thigh" range="-0.5236 4.5379"/>
          <geom class="thigh"/>
          <body name="RR_calf" pos="0 0 -0.213">
            <inertial pos="0.0063 0 -0.1414" mass="0.2414" diaginertia="0.00146 0.00149 0.00005"/>
            <joint name="RR_calf_joint" class="calf"/>
            <geom class="calf"/>
            <geom name="RR" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
