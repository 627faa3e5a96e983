"""Choosing cameras for a task."""

from collections.abc import Sequence

import numpy as np

from demograft.rendering.habits import habits
from demograft.rendering.lenses import axes, camera_names
from demograft.rendering.puppet import Puppet
from demograft.rendering.view import OWN, Camera
from demograft.simulation.steps import row_of
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows

AZIMUTH, ELEVATION = -135.0, -35.0  # in degrees, of a camera that is framed to what moves
FRAMING_STRIDE = 5  # steps between the poses that framing looks at
PLACING = ("body_pos", "body_quat", "site_pos")  # the fields with which resets set a scene


def overview(task: Task, episodes: Sequence[Rows]) -> str:
    """The camera through which a person best sees these episodes."""
    if not habits(task).is_stock or task.goals:
        return OWN
    puppet = Puppet(task)
    model, data, names = puppet.model, puppet.data, camera_names(puppet.model)
    placed: dict[str, list[int]] = {name: [] for name in PLACING}
    for field, _ in puppet.fields:
        placed.get(field.field, []).extend(field.rows or ())
    if "track" in names and not any(placed.values()):  # It would miss a goal that resets move.
        return "track"
    if len(names) == 1 and names != ["track"]:
        return names[0]
    moves, points = model.body_weldid > 0, []
    moves[model.body_mocapid >= 0] = False  # which are markers, and often out of sight
    moves[placed["body_pos"] + placed["body_quat"]] = True
    for rows in episodes:
        for step in range(0, len(rows["qpos"]), FRAMING_STRIDE):
            puppet.pose(row_of(rows, step))
            points += [data.geom_xpos[moves[model.geom_bodyid]], data.site_xpos[placed["site_pos"]]]
    if not (cloud := np.concatenate(points)).size:
        return OWN
    middle = (cloud.min(axis=0) + cloud.max(axis=0)) / 2
    radius = np.linalg.norm(cloud - middle, axis=1).max() + np.median(model.geom_rbound)
    distance = radius / np.tan(np.radians(model.vis.global_.fovy / 2))
    pos = middle - distance * axes(habits(task).camera.get("azimuth", AZIMUTH), ELEVATION)[0]
    return str(Camera("scene", tuple(pos), tuple(middle)))
