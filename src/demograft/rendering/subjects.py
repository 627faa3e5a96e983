"""What there is to see in a task: what moves, what resets place, and the robot's hand."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.distance import cdist

from demograft.rendering.puppet import Puppet
from demograft.trajectories.schema import Rows

SHOWN_GROUPS = np.array([1, 1, 1, 0, 0, 0], np.uint8)  # those that MuJoCo draws
# As shares of the model's extent: the least that counts as moving, and the sizes of a hand and
# of the part of a thing that it handles.
STILL, HAND, PART = 0.003, 0.03, 0.08
WATCHED = 5  # geoms and sites of each thing, whose lines of sight are followed


class Subjects(NamedTuple):
    """The geoms and then the sites of a model are numbered together, as its marks."""

    places: np.ndarray  # (poses, marks, 3)
    radii: np.ndarray
    bodies: np.ndarray
    things: list[np.ndarray]  # the marks of each thing that should be seen

    @property
    def points(self) -> np.ndarray:
        return self.places[:, np.concatenate(self.things)].reshape(-1, 3)


def subjects_of(puppet: Puppet, poses: Sequence[Rows]) -> Subjects:
    model, data, found = puppet.model, puppet.data, []
    for row in poses:
        puppet.pose(row)
        found.append(np.vstack([data.geom_xpos, data.site_xpos]))
    places, bodies = np.array(found), np.append(model.geom_bodyid, model.site_bodyid)
    radii = np.append(model.geom_rbound, model.site_size.max(axis=1, initial=0))
    groups = np.append(model.geom_group, model.site_group)
    alphas = np.append(model.geom_rgba[:, 3], model.site_rgba[:, 3])
    is_robot, is_handle = (each[bodies] for each in _robot(model))
    shows = (SHOWN_GROUPS.take(groups, mode="clip") > 0) & (alphas > 0) & (radii > 0) & ~is_handle
    moves = shows & (np.ptp(places, axis=0).max(axis=1) > STILL * model.stat.extent)
    robot, objects = np.flatnonzero(moves & is_robot), np.flatnonzero(moves & ~is_robot)
    # A marker is a thing of its own, and so is each tree of bodies.
    owners = np.where(objects < model.ngeom, model.body_rootid[bodies[objects]], -objects)
    things = [objects[owners == each] for each in np.unique(owners)]
    if robot.size and objects.size:
        gaps = np.array([cdist(each, each[objects]).min(axis=1) for each in places])
        hand = _nearest(robot, gaps.mean(axis=0), HAND * model.stat.extent)
        gaps = np.linalg.norm(places - places[:, hand].mean(axis=1, keepdims=True), axis=2)
        # Of a large thing, such as a door, only the part that the hand comes to.
        things = [_nearest(each, gaps.min(axis=0), PART * model.stat.extent) for each in things]
        things.append(hand)
    elif robot.size:
        things = [robot]
    return Subjects(places, radii, bodies, things or [np.flatnonzero(shows)])


def _nearest(marks: np.ndarray, gaps: np.ndarray, slack: float) -> np.ndarray:
    return np.asarray(marks[gaps[marks] <= gaps[marks].min() + slack])


def seen_shares(
    puppet: Puppet, subjects: Subjects, pose: int, eye: np.ndarray, inside: np.ndarray | None = None
) -> np.ndarray:
    """The share of each thing that nothing hides from `eye`, in the puppet's present pose, which
    has that number. `inside` says which marks are in the picture, if not all are."""
    model, hit, shares = puppet.model, np.zeros(1, np.int32), []
    roots, extent = model.body_rootid[subjects.bodies], model.stat.extent
    for marks in subjects.things:
        seen = []
        for mark in marks[:: 1 + (len(marks) - 1) // WATCHED]:
            way = subjects.places[pose, mark] - eye
            length = np.linalg.norm(way)
            free = mujoco.mj_ray(model, puppet.data, eye, way / length, SHOWN_GROUPS, 1, -1, hit)
            # A part of the same thing that is just in front of it shows its place as well.
            slack = extent * (HAND if roots[hit[0]] == roots[mark] else STILL)
            is_open = hit[0] in (-1, mark) or free >= length - slack
            seen.append(is_open and (inside is None or inside[mark]))
        shares.append(np.mean(seen))
    return np.array(shares)


def _robot(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Which bodies are in a tree that is driven, and which are the mocap bodies that drag one."""
    driven = []
    for kind, (target, _) in zip(model.actuator_trntype, model.actuator_trnid):
        if kind == mujoco.mjtTrn.mjTRN_TENDON:  # which is the robot's if its first part is
            first = model.tendon_adr[target]
            is_joint = model.wrap_type[first] == mujoco.mjtWrap.mjWRAP_JOINT
            bodies = model.jnt_bodyid if is_joint else model.site_bodyid
            driven.append(bodies[model.wrap_objid[first]])
        elif kind == mujoco.mjtTrn.mjTRN_BODY:
            driven.append(target)
        else:
            is_joint = kind <= int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
            driven.append((model.jnt_bodyid if is_joint else model.site_bodyid)[target])
    welds = (model.eq_type == mujoco.mjtEq.mjEQ_WELD) & (
        model.eq_objtype == mujoco.mjtObj.mjOBJ_BODY
    )
    pairs = np.column_stack([model.eq_obj1id, model.eq_obj2id])[welds]
    dragged = pairs[(model.body_mocapid[pairs] >= 0).any(axis=1)].ravel()
    is_driven = np.isin(model.body_rootid, model.body_rootid[[*driven, *dragged]])
    return is_driven, is_driven & (model.body_mocapid >= 0)
