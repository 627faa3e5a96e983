"""Choosing cameras for a task."""

from collections.abc import Sequence
from itertools import islice, product

import numpy as np

from demograft.base.errors import MissingProgram
from demograft.base.images import observed_cameras
from demograft.policies.senses import MOST_CAMERAS
from demograft.rendering.cameras import open_cameras
from demograft.rendering.episodes import Replayer, stored_episodes
from demograft.rendering.habits import habits
from demograft.rendering.lenses import axes, camera_names
from demograft.rendering.observed import require_methods
from demograft.rendering.puppet import Puppet, moving_bodies
from demograft.rendering.subjects import Subjects, seen_shares, subjects_of
from demograft.rendering.view import OWN, Camera, View
from demograft.simulation.opengl import require_opengl
from demograft.simulation.steps import row_of
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows

EPISODES, POSES, RESETS = 8, 24, 24  # that are looked at
RESET_WEIGHT = 0.25  # of what a reset hides, since the work is done later
FIRST_SEED = 2_000_000_000  # of those resets, far from any evaluation's
# The directions that are tried, in degrees. Those that slant most show both place and height.
AZIMUTHS, ELEVATIONS = range(-180, 180, 30), {-25: 0.9, -40: 1.0, -55: 0.97, -75: 0.85}
FOVY = 35.0  # of a student's camera, in degrees
# A picture's size over that of what it has to show. What is beyond 1 is also the camera's least
# distance, as a share of the model's extent.
CLOSE, WIDE = 1.15, 1.5
LEAST_SEEN = 0.25  # the share of things that a camera on the robot has to see
SIDEWAYS = (60, 90, 120)  # degrees of azimuth, between two free cameras
TRACKING = "track"  # the camera of Gymnasium's robots
ROBOSUITE = ["agentview", "robot0_eye_in_hand"]  # the cameras that robomimic's policies see


def choose_cameras(task: Task, demos: Table) -> list[str]:
    """The cameras for a student of these demonstrations: the task's usual ones, or else two at
    most. One is framed closely on what moves and on where scenes lie. The other rides on the
    robot, or else looks from the side."""
    task.require_installed()
    if images := observed_cameras(task.spec.observations):
        if not habits(task).images:
            require_methods(task)
        return [*images][:MOST_CAMERAS]
    if set(ROBOSUITE) <= set(camera_names(task.model)):
        return [*ROBOSUITE]
    if task.model is None or not (habits(task).is_stock or _has_opengl()):
        open_cameras(task, View(cameras=[OWN])).close()
        return [OWN]
    replayer, puppet = Replayer(task, demos.metadata, str(demos.path)), Puppet(task)
    shown = _poses([replayer.complete(k) for k in islice(stored_episodes(task, demos), EPISODES)])
    poses = shown + _resets(task)
    subjects = subjects_of(puppet, poses)
    if tracking := _tracking(task, puppet, subjects):
        return [tracking]
    (ahead, first), *others = _free_cameras(puppet, subjects, poses, FOVY, CLOSE)
    cameras = [first._replace(name="scene", fovy=FOVY)]
    if mounted := _mounted(puppet, subjects, shown):
        return [str(cameras[0]), mounted]
    apart = (each for azimuth, each in others if (azimuth - ahead) % 180 in SIDEWAYS)
    return [str(cameras[0]), str(next(apart)._replace(name="side", fovy=FOVY))]


def overview(task: Task, episodes: Sequence[Rows]) -> str:
    """The camera through which a person best sees these episodes."""
    if not habits(task).is_stock:
        return own_camera(task)
    if ROBOSUITE[0] in camera_names(task.model):
        return ROBOSUITE[0]
    puppet, poses = Puppet(task), _poses(episodes)
    subjects, names = subjects_of(puppet, poses), camera_names(puppet.model)
    if tracking := _tracking(task, puppet, subjects):
        return tracking
    if len(names) == 1 and names != [TRACKING]:
        return names[0]
    if not subjects.things[0].size:
        return OWN
    return str(_free_cameras(puppet, subjects, poses, puppet.model.vis.global_.fovy, WIDE)[0][1])


def own_camera(task: Task) -> str:
    """The environment's `render()`, or for want of one the first image that it observes."""
    images = () if habits(task).renders else observed_cameras(task.spec.observations)
    return next(iter(images), OWN)


def _has_opengl() -> bool:
    try:
        require_opengl()
    except MissingProgram:
        return False
    return True


def _poses(episodes: Sequence[Rows]) -> list[Rows]:
    """Rows from all over the episodes, with the last of each."""
    rows = [(each, step) for each in episodes for step in range(len(each["step"]))]
    spread = rows[:: 1 + len(rows) // max(POSES, 3 * len(episodes))]
    return [row_of(each, step) for each, step in (*spread, *((each, -1) for each in episodes))]


def _resets(task: Task) -> list[Rows]:
    simulator, one, rows = task.simulator(1), np.arange(1), []
    for seed in range(FIRST_SEED, FIRST_SEED + RESETS):
        simulator.reset(one, [seed])
        rows.append(row_of(simulator.states(one) | {"observation": simulator.observation[one]}, 0))
    return rows


def _tracking(task: Task, puppet: Puppet, subjects: Subjects) -> str | None:
    """The camera that follows the robot, if there is one and no goal that it would miss."""
    is_alone = len(subjects.things) == 1 and not task.goals
    return TRACKING if is_alone and TRACKING in camera_names(puppet.model) else None


def _free_cameras(
    puppet: Puppet, subjects: Subjects, poses: Sequence[Rows], fovy: float, margin: float
) -> list[tuple[int, Camera]]:
    """A camera for each direction, with its azimuth. The best comes first: it hides least, and
    spreads the places that things take over the most pixels."""
    points, slope = subjects.points, np.tan(np.radians(fovy / 2))
    rim = np.median(subjects.radii[np.concatenate(subjects.things)])
    angles, spreads, eyes, targets = list(product(AZIMUTHS, ELEVATIONS)), [], [], []
    for azimuth, elevation in angles:
        frame = axes(azimuth, elevation)
        own = points @ frame.T
        own -= (middle := (own.min(axis=0) + own.max(axis=0)) / 2)
        distance = (margin * (np.abs(own[:, 1:]).max(axis=1) + rim) / slope - own[:, 0]).max()
        distance = max(distance, (margin - 1) * puppet.model.stat.extent)
        area = np.linalg.det(np.cov(own[:, 1:].T, bias=True) + rim**2 * np.eye(2)) ** 0.5
        spreads.append(np.sqrt(area) / distance)
        targets.append(middle @ frame)
        eyes.append(targets[-1] - distance * frame[0])
    seen = np.zeros((len(angles), len(subjects.things)))
    for number, row in enumerate(poses):
        puppet.pose(row)
        weight = 1.0 if "step" in row else RESET_WEIGHT
        seen += weight * np.array([seen_shares(puppet, subjects, number, eye) for eye in eyes])
    # What no direction shows, such as a marker inside a box, does not count.
    seen = (seen + 1) / (seen.max(axis=0) + 1)
    scores = seen.prod(axis=1) * seen.min(axis=1) ** 2 * [ELEVATIONS[each] for _, each in angles]
    order = np.argsort(-scores * spreads, kind="stable")
    return [(angles[i][0], Camera("overview", tuple(eyes[i]), tuple(targets[i]))) for i in order]


def _mounted(puppet: Puppet, subjects: Subjects, poses: Sequence[Rows]) -> str | None:
    """Of the model's cameras that the robot carries about, the one that sees most."""
    model, data = puppet.model, puppet.data
    is_colour = np.array(["depth" not in each for each in camera_names(model)], bool)
    cameras = np.flatnonzero(moving_bodies(model)[model.cam_bodyid] & is_colour)
    seen, eyes = np.zeros(len(cameras)), []
    for number, row in enumerate(poses):
        puppet.pose(row)
        eyes.append(data.cam_xpos[cameras])
        for place, each in enumerate(cameras):
            own = (subjects.places[number] - data.cam_xpos[each]) @ data.cam_xmat[each].reshape(
                3, 3
            )
            slope = np.tan(np.radians(model.cam_fovy[each] / 2))
            inside = np.abs(own[:, :2]).max(axis=1) < -own[:, 2] * slope
            seen[place] += seen_shares(puppet, subjects, number, data.cam_xpos[each], inside).mean()
    seen *= np.ptp(eyes, axis=0).max(axis=1, initial=0) > 0.01 * model.stat.extent
    if not cameras.size or seen.max() < LEAST_SEEN * len(poses):
        return None
    return camera_names(model)[cameras[seen.argmax()]]
