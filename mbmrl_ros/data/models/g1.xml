<!--
A Unitree G1 in plain shapes, from `mbmrl init`. Its lengths, masses, inertias, joint ranges and torque
limits are the figures that Unitree Robotics publishes in g1_29dof_rev_1_0.urdf (unitree_ros,
BSD-3-Clause).
-->
<mujoco>
  <compiler angle="radian" />
  <option timestep="0.004" cone="elliptic" impratio="100" />
  <default>
    <geom contype="1" conaffinity="0" friction="0.8 0.02 0.01" margin="0.001" />
  </default>
  <asset>
    <texture name="tiles" type="2d" width="64" height="64" builtin="checker" rgb1="0.3 0.35 0.4" rgb2="0.4 0.45 0.5" />
    <material name="tiles" texture="tiles" texuniform="true" />
  </asset>
  <worldbody>
    <light directional="true" dir="0.2 0.3 -1" />
    <geom type="plane" size="0 0 1" conaffinity="1" material="tiles" />
    <body name="pelvis" pos="0 0 1.05524">
      <inertial pos="0 0 -0.0760301" mass="3.814" fullinertia="0.0105549 0.0093148 0.0079185 0 2.1e-06 0" />
      <freejoint />
      <geom type="box" pos="0.0016516 7.8e-06 -0.0898847" size="0.0597796 0.0677686 0.0621208" />
      <body name="left_hip_pitch_link" pos="0 0.064452 -0.1027">
        <inertial pos="0.002741 0.047791 -0.02606" mass="1.35" fullinertia="0.001811 0.0014193 0.0012812 3.68e-05 -3.44e-05 0.000171" />
        <joint name="left_hip_pitch_joint" axis="0 1 0" range="-2.5307 2.8798" actuatorfrcrange="-88 88" />
        <body name="left_hip_roll_link" pos="0 0.052 -0.030465">
          <inertial pos="0.0446586 -0.001045 -0.0814049" mass="1.52" fullinertia="0.0024895 0.0024123 0.0015473 -6.9e-06 -0.0002441 1.75e-05" />
          <joint name="left_hip_roll_joint" axis="0.98474 0 0.17401" range="-0.5236 2.9671" actuatorfrcrange="-139 139" />
          <geom type="capsule" size="0.0356241" fromto="0.0046218 0 -0.0117876 0.0429824 0 -0.109625" />
          <body name="left_hip_yaw_link" pos="0.0462177 0 -0.117876">
            <inertial pos="-0.0305914 -0.010981 -0.158522" mass="1.702" fullinertia="0.0065185 0.0076124 0.0024079 -0.0004098 -0.0017994 -0.0007906" />
            <joint name="left_hip_yaw_joint" axis="-0.17401 0 0.98474" range="-2.7576 2.7576" actuatorfrcrange="-88 88" />
            <geom type="capsule" size="0.0310433" fromto="-0.004622 0.0002149 -0.0188255 -0.0429846 0.0019985 -0.175077" />
            <body name="left_knee_link" pos="-0.04622 0.0021489 -0.188255">
              <inertial pos="0.005457 0.003964 -0.12074" mass="1.932" fullinertia="0.011329 0.011277 0.0015168 4.82e-05 -4.49e-05 -0.0007146" />
              <joint name="left_knee_joint" axis="0 1 0" range="-0.087267 2.8798" actuatorfrcrange="-139 139" />
              <geom type="capsule" size="0.0281397" fromto="0 -9.4e-06 -0.030001 0 -8.78e-05 -0.279009" />
              <body name="left_ankle_pitch_link" pos="0 -9.44e-05 -0.30001">
                <inertial pos="-0.007269 0 0.011137" mass="0.074" fullinertia="8.4e-06 1.89e-05 1.26e-05 0 -2.9e-06 0" />
                <joint name="left_ankle_pitch_joint" axis="0 1 0" range="-0.87267 0.5236" actuatorfrcrange="-35 35" />
                <body name="left_ankle_roll_link" pos="0 0 -0.017558">
                  <inertial pos="0.026505 0 -0.016425" mass="0.608" fullinertia="0.0002231 0.0016161 0.0016667 2e-07 8.91e-05 -1e-07" />
                  <joint name="left_ankle_roll_joint" axis="1 0 0" range="-0.2618 0.2618" actuatorfrcrange="-35 35" />
                  <geom name="left_foot" type="box" pos="0.035 0 -0.0244476" size="0.09 0.035 0.0105524" xyaxes="1 0 0 0 1 0" />
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="right_hip_pitch_link" pos="0 -0.064452 -0.1027">
        <inertial pos="0.002741 -0.047791 -0.02606" mass="1.35" fullinertia="0.001811 0.0014193 0.0012812 -3.68e-05 -3.44e-05 -0.000171" />
        <joint name="right_hip_pitch_joint" axis="0 1 0" range="-2.5307 2.8798" actuatorfrcrange="-88 88" />
        <body name="right_hip_roll_link" pos="0 -0.052 -0.030465">
          <inertial pos="0.0446586 0.001045 -0.0814049" mass="1.52" fullinertia="0.0024895 0.0024123 0.0015473 6.9e-06 -0.0002441 -1.75e-05" />
          <joint name="right_hip_roll_joint" axis="0.98474 0 0.17401" range="-2.9671 0.5236" actuatorfrcrange="-139 139" />
          <geom type="capsule" size="0.0356379" fromto="0.0046218 0 -0.0117876 0.0429824 0 -0.109625" />
          <body name="right_hip_yaw_link" pos="0.0462177 0 -0.117876">
            <inertial pos="-0.0305914 0.010981 -0.158522" mass="1.702" fullinertia="0.0065185 0.0076124 0.0024079 0.0004098 -0.0017994 0.0007906" />
            <joint name="right_hip_yaw_joint" axis="-0.17401 0 0.98474" range="-2.7576 2.7576" actuatorfrcrange="-88 88" />
            <geom type="capsule" size="0.031015" fromto="-0.004622 -0.0002149 -0.0188255 -0.0429846 -0.0019985 -0.175077" />
            <body name="right_knee_link" pos="-0.04622 -0.0021489 -0.188255">
              <inertial pos="0.005457 -0.003964 -0.12074" mass="1.932" fullinertia="0.011329 0.011277 0.0015168 -4.82e-05 4.49e-05 0.0007146" />
              <joint name="right_knee_joint" axis="0 1 0" range="-0.087267 2.8798" actuatorfrcrange="-139 139" />
              <geom type="capsule" size="0.0281397" fromto="0 9.4e-06 -0.030001 0 8.78e-05 -0.279009" />
              <body name="right_ankle_pitch_link" pos="0 9.44e-05 -0.30001">
                <inertial pos="-0.007269 0 0.011137" mass="0.074" fullinertia="8.4e-06 1.89e-05 1.26e-05 0 -2.9e-06 0" />
                <joint name="right_ankle_pitch_joint" axis="0 1 0" range="-0.87267 0.5236" actuatorfrcrange="-35 35" />
                <body name="right_ankle_roll_link" pos="0 0 -0.017558">
                  <inertial pos="0.026505 0 -0.016425" mass="0.608" fullinertia="0.0002231 0.0016161 0.0016667 -2e-07 8.91e-05 1e-07" />
                  <joint name="right_ankle_roll_joint" axis="1 0 0" range="-0.2618 0.2618" actuatorfrcrange="-35 35" />
                  <geom name="right_foot" type="box" pos="0.035 0 -0.0244476" size="0.09 0.035 0.0105524" xyaxes="1 0 0 0 1 0" />
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
      <body name="waist_yaw_link" pos="0 0 0">
        <inertial pos="0.003494 0.000233 0.018034" mass="0.214" fullinertia="0.0001067 0.0001042 0.0001625 2.7e-06 -7.6e-06 -2e-07" />
        <joint name="waist_yaw_joint" axis="0 0 1" range="-2.618 2.618" actuatorfrcrange="-88 88" />
        <body name="waist_roll_link" pos="-0.0039635 0 0.044">
          <inertial pos="0 2.3e-05 0" mass="0.086" fullinertia="7.1e-06 6.3e-06 8.2e-06 0 0 0" />
          <joint name="waist_roll_joint" axis="1 0 0" range="-0.52 0.52" actuatorfrcrange="-35 35" />
          <body name="torso_link" pos="0 0 0">
            <inertial pos="0.0020313 0.0003397 0.184597" mass="7.817" fullinertia="0.121647 0.109773 0.0275219 3.11e-05 -0.0037428 -1.54e-05" />
            <joint name="waist_pitch_joint" axis="0 1 0" range="-0.52 0.52" actuatorfrcrange="-35 35" />
            <geom type="box" pos="0.0075082 6e-07 0.238832" size="0.0761188 0.107714 0.247741" />
            <body name="left_shoulder_pitch_link" pos="0.0039563 0.10022 0.24778">
              <inertial pos="7.2e-06 0.0377068 -0.0012822" mass="0.718" fullinertia="0.0004291 0.0004387 0.0004373 -1.06e-05 3.6e-06 2.71e-05" />
              <joint name="left_shoulder_pitch_joint" axis="0.0002 0.96125 0.27569" range="-3.0892 2.6704" actuatorfrcrange="-25 25" />
              <body name="left_shoulder_roll_link" pos="7.6e-06 0.0403404 -0.0028187">
                <inertial pos="-0.0002291 0.0072738 -0.0632426" mass="0.643" fullinertia="0.0006177 0.0006912 0.0003894 -1e-06 8.7e-06 -5.3e-06" />
                <joint name="left_shoulder_roll_joint" axis="1 -0.00019 -5e-05" range="-1.5882 2.2515" actuatorfrcrange="-25 25" />
                <body name="left_shoulder_yaw_link" pos="-4.5e-06 0.0062462 -0.1032">
                  <inertial pos="0.0107685 -0.0029467 -0.0720098" mass="0.734" fullinertia="0.0009988 0.0010605 0.0004354 7.9e-06 0.0001412 -2.86e-05" />
                  <joint name="left_shoulder_yaw_joint" axis="5e-05 -6e-05 1" range="-2.618 2.618" actuatorfrcrange="-25 25" />
                  <geom type="capsule" size="0.0389255" fromto="0.0077828 -0.0041545 -0.0747729 0.0077828 -0.0041545 -0.0073487" />
                  <body name="left_elbow_link" pos="0.0157786 1.8e-06 -0.0805189">
                    <inertial pos="0.0649563 0.0044422 -0.0100653" mass="0.6" fullinertia="0.0002891 0.0004152 0.0004197 6.53e-05 1.72e-05 -5.6e-06" />
                    <joint name="left_elbow_joint" axis="0.00019 1 6e-05" range="-1.0472 2.0944" actuatorfrcrange="-25 25" />
                    <geom type="capsule" size="0.0353124" fromto="0.0055417 0.001752 -0.0078284 0.0646914 0.001752 -0.0078284" />
                    <body name="left_wrist_roll_link" pos="0.0999998 0.0018694 -0.0100054">
                      <inertial pos="0.0171396 0.0005343 -4e-07" mass="0.085445" fullinertia="4.82e-05 3.72e-05 5.48e-05 -4.2e-06 0 0" />
                      <joint name="left_wrist_roll_joint" axis="1 -0.00019 -5e-05" range="-1.97222 1.97222" actuatorfrcrange="-25 25" />
                      <body name="left_wrist_pitch_link" pos="0.038 -7.3e-06 -2.1e-06">
                        <inertial pos="0.0229996 -0.0011212 -0.0011179" mass="0.48405" fullinertia="0.0001658 0.0004295 0.0004295 -1.23e-05 1.23e-05 8e-07" />
                        <joint name="left_wrist_pitch_joint" axis="0.00019 1 6e-05" range="-1.61443 1.61443" actuatorfrcrange="-5 5" />
                        <geom type="capsule" size="0.0284913" fromto="-1.23e-05 -8.9e-06 -1e-07 0.0460096 -8.9e-06 -1e-07" />
                        <body name="left_wrist_yaw_link" pos="0.046 -8.8e-06 -2.5e-06">
                          <inertial pos="0.0708246 0.0001781 0.0016135" mass="0.254576" fullinertia="0.0001505 0.0006431 0.0005601 3.77e-05 -2.9e-06 3.8e-06" />
                          <joint name="left_wrist_yaw_joint" axis="5e-05 -6e-05 1" range="-1.61443 1.61443" actuatorfrcrange="-5 5" />
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
            <body name="right_shoulder_pitch_link" pos="0.0039563 -0.10021 0.24778">
              <inertial pos="7.2e-06 -0.0377068 -0.0012822" mass="0.718" fullinertia="0.0004291 0.0004387 0.0004373 1.06e-05 3.6e-06 -2.71e-05" />
              <joint name="right_shoulder_pitch_joint" axis="-0.0002 0.96125 -0.27569" range="-3.0892 2.6704" actuatorfrcrange="-25 25" />
              <body name="right_shoulder_roll_link" pos="7.6e-06 -0.0403404 -0.0028187">
                <inertial pos="-0.0002291 -0.0072738 -0.0632426" mass="0.643" fullinertia="0.0006177 0.0006912 0.0003894 1e-06 8.7e-06 5.3e-06" />
                <joint name="right_shoulder_roll_joint" axis="1 0.00019 -5e-05" range="-2.2515 1.5882" actuatorfrcrange="-25 25" />
                <body name="right_shoulder_yaw_link" pos="-4.5e-06 -0.0062462 -0.1032">
                  <inertial pos="0.0107685 0.0029467 -0.0720098" mass="0.734" fullinertia="0.0009988 0.0010605 0.0004354 -7.9e-06 0.0001412 2.86e-05" />
                  <joint name="right_shoulder_yaw_joint" axis="5e-05 6e-05 1" range="-2.618 2.618" actuatorfrcrange="-25 25" />
                  <geom type="capsule" size="0.0389255" fromto="0.0077828 0.0041545 -0.0747729 0.0077828 0.0041545 -0.0073487" />
                  <body name="right_elbow_link" pos="0.0157786 -1.8e-06 -0.0805189">
                    <inertial pos="0.0649563 -0.0044422 -0.0100653" mass="0.6" fullinertia="0.0002891 0.0004152 0.0004197 -6.53e-05 1.72e-05 5.6e-06" />
                    <joint name="right_elbow_joint" axis="-0.00019 1 -6e-05" range="-1.0472 2.0944" actuatorfrcrange="-25 25" />
                    <geom type="capsule" size="0.0353124" fromto="0.0055417 -0.001752 -0.0078284 0.0646914 -0.001752 -0.0078284" />
                    <body name="right_wrist_roll_link" pos="0.0999998 -0.0018694 -0.0100054">
                      <inertial pos="0.0171396 -0.0005343 -4e-07" mass="0.085445" fullinertia="4.82e-05 3.72e-05 5.48e-05 4.2e-06 0 0" />
                      <joint name="right_wrist_roll_joint" axis="1 0.00019 -5e-05" range="-1.97222 1.97222" actuatorfrcrange="-25 25" />
                      <body name="right_wrist_pitch_link" pos="0.038 7.3e-06 -2.1e-06">
                        <inertial pos="0.0229996 0.0011212 -0.0011179" mass="0.48405" fullinertia="0.0001658 0.0004295 0.0004295 1.23e-05 1.23e-05 -8e-07" />
                        <joint name="right_wrist_pitch_joint" axis="-0.00019 1 -6e-05" range="-1.61443 1.61443" actuatorfrcrange="-5 5" />
                        <geom type="capsule" size="0.0284913" fromto="-1.23e-05 8.9e-06 -1e-07 0.0460096 8.9e-06 -1e-07" />
                        <body name="right_wrist_yaw_link" pos="0.046 8.8e-06 -2.5e-06">
                          <inertial pos="0.0708246 -0.0001781 0.0016135" mass="0.254576" fullinertia="0.0001505 0.0006431 0.0005601 -3.77e-05 -2.9e-06 -3.8e-06" />
                          <joint name="right_wrist_yaw_joint" axis="5e-05 6e-05 1" range="-1.61443 1.61443" actuatorfrcrange="-5 5" />
                        </body>
                      </body>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <contact>
    <exclude body1="pelvis" body2="left_hip_roll_link" />
    <exclude body1="pelvis" body2="right_hip_roll_link" />
    <exclude body1="torso_link" body2="left_shoulder_yaw_link" />
    <exclude body1="torso_link" body2="left_elbow_link" />
    <exclude body1="torso_link" body2="right_shoulder_yaw_link" />
    <exclude body1="torso_link" body2="right_elbow_link" />
    <exclude body1="left_elbow_link" body2="left_wrist_pitch_link" />
    <exclude body1="right_elbow_link" body2="right_wrist_pitch_link" />
  </contact>
</mujoco>
