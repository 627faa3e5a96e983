"""Fitting a study's students to the user's task: the cameras and the columns that they see."""

from typing import Any

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.wording import counted
from demograft.project.params import RENDERED
from demograft.rendering.cameras import open_cameras
from demograft.rendering.framing import choose_cameras
from demograft.rendering.view import View
from demograft.simulation.proprioception import own_columns
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table

UNRENDERED = {"rendered": "augmentations", "rendered_demos": "demos"}


def fit_students(params: Any, task: Task, demos: Table, has_states: bool) -> None:
    """Edit `params`. Where nothing can be drawn, the students see the whole observation."""
    students = [each for each in params["experiments"].values() if each["given"] in RENDERED]
    try:
        if not has_states:
            raise DemograftError("The demonstrations have no states to draw.")
        cameras = choose_cameras(task, demos)
        opened = open_cameras(task, View(cameras=cameras, size=params["render"]["size"]))
        opened.close()
    except DemograftError as error:
        log.warning(
            "%s. So this project renders nothing, and its students see the whole observation.",
            str(error).removesuffix("."),
        )
        params["stages"]["render"].clear()
        for each in students:
            each["given"] = UNRENDERED[each["given"]]
            each["state"] = None
        return
    if opened.by_route and params["stages"]["augment"] and params["augment"].get("scenes"):
        log.info("Its pictures need each episode from its reset, so only scenes are augmentations.")
        params["augment"]["rollouts"] = 0
    if spaces.images(task.spec.observations):  # What is observed beside images is the robot's.
        columns = list(range(task.spec.observation_size))
    else:
        columns = own_columns(task, demos.read(["observation"])["observation"])
    params["render"]["cameras"][:] = cameras
    params["render"]["cameras"].fa.set_block_style()  # A line for each, since a pose is long.
    for each in students:
        each["state"][:] = columns
        each["state"].fa.set_flow_style()
    own = f"the robot's own {counted(len(columns), 'column')} of the observation"
    log.info(
        "The students see %s, and %s.", " and ".join(cameras),
        own if columns else "no column of the observation",
    )  # fmt: skip
