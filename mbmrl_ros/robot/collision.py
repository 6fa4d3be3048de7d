"""Collision queries on a MuJoCo model, which cover both bit masks and `<pair>` elements."""

import mujoco
import numpy as np

SELF_COLLISION_BIT = 1 << 30
"""A bit of `contype` and `conaffinity` that a model is unlikely to use."""


def get_static_mask(model: mujoco.MjModel) -> np.ndarray:
    """Returns (ngeom,) booleans: true for the environment's geoms, which no joint moves."""
    return np.asarray(model.body_dofnum[model.body_weldid[model.geom_bodyid]] == 0)


def get_pairs(model: mujoco.MjModel) -> np.ndarray:
    """Returns the geom ids (npair, 2) of the model's explicit contact pairs."""
    return np.stack([model.pair_geom1, model.pair_geom2], 1)


def find_colliding_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Returns the ids of the robot's geoms that have a collision mask or are in a pair."""
    is_colliding = (model.geom_contype | model.geom_conaffinity) != 0
    is_colliding[get_pairs(model)] = True
    return np.flatnonzero(is_colliding & ~get_static_mask(model))


def find_terrain_geoms(model: mujoco.MjModel, geoms: list[int]) -> np.ndarray:
    """Returns the ids of the static geoms that collide with any of the robot's `geoms`."""
    contype = np.bitwise_or.reduce(model.geom_contype[geoms])
    conaffinity = np.bitwise_or.reduce(model.geom_conaffinity[geoms])
    is_colliding = (model.geom_contype & conaffinity | model.geom_conaffinity & contype) != 0
    pairs = get_pairs(model)
    is_colliding[pairs[np.isin(pairs, geoms).any(1)]] = True
    return np.flatnonzero(is_colliding & get_static_mask(model))


def set_self_collision(model: mujoco.MjModel, is_enabled: bool) -> None:
    """Adds or removes contacts between the robot's geoms that have a collision mask.

    MuJoCo still excludes a parent and its child. The model's own contacts are not affected.
    """
    has_mask = (model.geom_contype | model.geom_conaffinity) != 0
    geoms = np.flatnonzero(has_mask & ~get_static_mask(model))
    bodies = model.geom_bodyid[geoms]
    for masks, indices in (
        (model.geom_contype, geoms),
        (model.geom_conaffinity, geoms),
        (model.body_contype, bodies),
        (model.body_conaffinity, bodies),
    ):
        masks[indices] = masks[indices] & ~SELF_COLLISION_BIT | is_enabled * SELF_COLLISION_BIT


def has_friction(model: mujoco.MjModel, first_geom: int, second_geom: int) -> bool:
    """Whether a contact of two geoms has sliding friction, by MuJoCo's parameter mixing rules."""
    geoms = np.array([first_geom, second_geom])
    pair_mask = np.isin(get_pairs(model), geoms).all(1)
    if pair_mask.any():
        return bool(
            model.pair_dim[pair_mask].max() > 1 and model.pair_friction[pair_mask, :2].any()
        )
    geoms = geoms[model.geom_priority[geoms] == model.geom_priority[geoms].max()]
    return bool(model.geom_condim[geoms].max() > 1 and model.geom_friction[geoms, 0].any())
