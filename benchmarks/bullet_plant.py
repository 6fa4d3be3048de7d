"""The plant, with Bullet's rigid bodies, contacts and joint friction instead of MuJoCo's.

The motors, the sensors and the faults are the package's. The floor is flat, and the robot's links
do not collide with one another. Bullet has no rotor inertia, so each joint's is added to its link.
"""

import mujoco
import numpy as np
import pybullet

from mbmrl_ros.sim.plant import Plant

LOCK_TORQUE = 1000.0
"""The torque (N m) with which a locked joint holds its angle."""
TIMESTEP_SCALE = 0.4
GEOM_TYPES = mujoco.mjtGeom


def to_xyzw(quaternion):
    return np.roll(quaternion, -1)


def make_collision_shape(model, body):
    """Returns a compound of the body's spheres, capsules and boxes."""
    geoms = np.flatnonzero(model.geom_bodyid == body)
    shape_types = {
        GEOM_TYPES.mjGEOM_SPHERE: pybullet.GEOM_SPHERE,
        GEOM_TYPES.mjGEOM_CAPSULE: pybullet.GEOM_CAPSULE,
        GEOM_TYPES.mjGEOM_BOX: pybullet.GEOM_BOX,
    }
    return pybullet.createCollisionShapeArray(
        [shape_types[GEOM_TYPES(geom_type)] for geom_type in model.geom_type[geoms]],
        radii=model.geom_size[geoms, 0].tolist(),
        halfExtents=model.geom_size[geoms].tolist(),
        lengths=(2 * model.geom_size[geoms, 1]).tolist(),
        collisionFramePositions=model.geom_pos[geoms].tolist(),
        collisionFrameOrientations=[to_xyzw(q).tolist() for q in model.geom_quat[geoms]],
    )


def compute_principal_inertia(model, body):
    """Returns the body's principal inertias and their frame, with its joint's rotor added."""
    axes = np.empty((3, 3))
    mujoco.mju_quat2Mat(axes.ravel(), model.body_iquat[body])
    inertia = axes * model.body_inertia[body] @ axes.T
    joint_axis = model.jnt_axis[model.body_jntadr[body]]
    inertia += model.dof_armature[model.body_dofadr[body]] * np.outer(joint_axis, joint_axis)
    values = np.empty(3)
    quaternion = np.empty(4)
    mujoco.mju_eig3(values, axes.ravel(), quaternion, inertia.ravel())
    return values.tolist(), to_xyzw(quaternion).tolist()


class BulletPlant(Plant):
    """A floating robot with one hinge on each body. `data` mirrors Bullet's state."""

    def __init__(self, robot):
        pybullet.connect(pybullet.DIRECT)
        super().__init__(robot)

    def reset(self, rng, schedule):
        super().reset(rng, schedule)
        self._body = None

    def set_faults(self, faults):
        super().set_faults({"timestep": TIMESTEP_SCALE} | faults)
        self._has_new_faults = True

    def step(self, setpoint):
        super().step(setpoint)
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_collision(self.model, self.data)  # For `has_trunk_contact`.

    def _step_physics(self):
        data = self.data
        if self._body is None:
            self._build_robot()
        if self._has_new_faults:
            self._configure_joints()
        torques = data.qfrc_applied[6:] - self.model.dof_damping[6:] * data.qvel[6:]
        pybullet.setJointMotorControlArray(
            self._body, self._links, pybullet.TORQUE_CONTROL, forces=torques
        )
        pybullet.stepSimulation()

        # Bullet reports the base's inertial frame, and MuJoCo its body frame.
        pose = pybullet.getBasePositionAndOrientation(self._body)
        position, orientation = pybullet.multiplyTransforms(*pose, *self._inertial_to_base)
        linear, angular = pybullet.getBaseVelocity(self._body)
        rotation = np.reshape(pybullet.getMatrixFromQuaternion(orientation), (3, 3))
        joints = np.array([state[:2] for state in pybullet.getJointStates(self._body, self._links)])
        linear += np.cross(angular, np.subtract(position, pose[0]))
        data.qpos[:] = np.r_[position, np.roll(orientation, 1), joints[:, 0]]
        data.qvel[:] = np.r_[linear, angular @ rotation, joints[:, 1]]

    def _build_robot(self):
        model = self.model
        pybullet.resetSimulation()
        floor = pybullet.createMultiBody(0, pybullet.createCollisionShape(pybullet.GEOM_PLANE))
        pybullet.changeDynamics(floor, -1, lateralFriction=1)

        trunk = self.kinematics.trunk
        links = model.jnt_bodyid[1:].tolist()
        bodies = [trunk, *links]
        inertias, frames = zip(
            *(compute_principal_inertia(model, body) for body in bodies), strict=True
        )
        self._body = pybullet.createMultiBody(
            baseMass=model.body_mass[trunk],
            baseCollisionShapeIndex=make_collision_shape(model, trunk),
            basePosition=self.data.qpos[:3],
            baseOrientation=to_xyzw(self.data.qpos[3:7]),
            baseInertialFramePosition=model.body_ipos[trunk],
            baseInertialFrameOrientation=frames[0],
            linkMasses=model.body_mass[links].tolist(),
            linkCollisionShapeIndices=[make_collision_shape(model, body) for body in links],
            linkVisualShapeIndices=len(links) * [-1],
            linkPositions=model.body_pos[links].tolist(),
            linkOrientations=[to_xyzw(q).tolist() for q in model.body_quat[links]],
            linkInertialFramePositions=model.body_ipos[links].tolist(),
            linkInertialFrameOrientations=frames[1:],
            linkParentIndices=[bodies.index(parent) for parent in model.body_parentid[links]],
            linkJointTypes=len(links) * [pybullet.JOINT_REVOLUTE],
            linkJointAxis=model.jnt_axis[1:].tolist(),
        )
        self._links = list(range(len(links)))
        self._inertial_to_base = pybullet.invertTransform(model.body_ipos[trunk], frames[0])
        # Given together with a link's values, these would redirect them to the base.
        pybullet.changeDynamics(self._body, -1, linearDamping=0, angularDamping=0)
        for link, inertia in enumerate(inertias, -1):
            pybullet.changeDynamics(
                self._body,
                link,
                localInertiaDiagonal=inertia,
                lateralFriction=model.geom_friction[self.kinematics.feet[0], 0],
            )
        for link, (lower, upper) in enumerate(model.jnt_range[1:]):
            pybullet.changeDynamics(self._body, link, jointLowerLimit=lower, jointUpperLimit=upper)
            pybullet.resetJointState(self._body, link, self.data.qpos[7 + link])

    def _configure_joints(self):
        """Models dry friction and locks by motors that hold a velocity of zero."""
        self._has_new_faults = False
        pybullet.setGravity(*self.model.opt.gravity)
        pybullet.setTimeStep(self.model.opt.timestep)
        is_locked = self.data.eq_active[self._lock_ids]
        torques = np.where(is_locked, LOCK_TORQUE, self.model.dof_frictionloss[6:])
        pybullet.setJointMotorControlArray(
            self._body, self._links, pybullet.VELOCITY_CONTROL, forces=torques
        )
