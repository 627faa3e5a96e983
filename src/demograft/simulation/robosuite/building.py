"""Making robosuite's own environments, in copies that take a few megabytes and milliseconds.

Nearly all of a robosuite model is meshes and textures that only pictures need. So a process makes
one environment without them, and every simulation is a copy of that.
"""

import copy
import json
from functools import lru_cache
from typing import Any
from xml.etree import ElementTree

from demograft.simulation.robosuite.arguments import FIXED, imported, make_arguments

ARENA = "256M"  # for contacts. robosuite's 1.3 GB a copy is never touched, but counts in a limit.


def new_environment(name: str, arguments: str) -> Any:
    """A copy that has no observables yet. The `arguments` are JSON."""
    original = _original(name, arguments)
    sim = type(original.sim)(copy.copy(original.sim.model._model))
    sim.forward()
    replaced = [
        (original.sim, sim),
        (original.sim.model, sim.model),
        (original.sim.data, sim.data),
        (original.sim.model._model, sim.model._model),
        (original.sim.data._data, sim.data._data),
    ]
    return copy.deepcopy(original, {id(old): new for old, new in replaced})


def whole_model(name: str, arguments: str) -> ElementTree.Element:
    """The task's MJCF with its visuals."""
    return ElementTree.fromstring(_original(name, arguments, bare=False).model.get_xml())


@lru_cache(maxsize=8)
def _original(name: str, arguments: str, bare: bool = True) -> Any:
    robosuite, made = imported(), make_arguments(name, json.loads(arguments))
    task: Any = robosuite.environments.REGISTERED_ENVS[name]

    class RobotEnv(task):  # robosuite registers any other name as a task
        def edit_model_xml(self, xml: str) -> str:
            root = ElementTree.fromstring(super().edit_model_xml(xml))
            _remove_visuals(root)
            return ElementTree.tostring(root, encoding="unicode")

        def _load_robots(self) -> None:
            for number, robot in enumerate(self.robot_names):
                kind = robosuite.robots.ROBOT_CLASS_MAPPING[robot]
                kind = type(kind.__name__, (_BareRobot, kind), {}) if bare else kind
                self.robots[number] = kind(robot, number, **self.robot_configs[number])
                self.robots[number].load_model()
                self.robots[number].robot_model.mujoco_model = None  # which nothing reads

    env = RobotEnv(**made | FIXED)
    env._observables = {}  # Their functions would go on reading the original.
    return env


class _BareRobot:
    """A robot compiles its own model as it loads. With visuals, that takes a second and 300 MB."""

    @property
    def robot_model(self) -> Any:
        return self._robot_model

    @robot_model.setter
    def robot_model(self, model: Any) -> None:
        self._robot_model = model
        if model is not None:
            _remove_visuals(model.root)


def _remove_visuals(root: ElementTree.Element) -> None:
    """The physics stay the same. A dot stands for each mesh, so that the geoms keep their ids."""
    for geom in root.iter("geom"):
        collides = geom.get("contype") != "0" or geom.get("conaffinity") != "0"
        if geom.get("type") == "mesh" and not collides and geom.get("group", "0") != "0":
            del geom.attrib["mesh"]
            geom.attrib.update(type="sphere", size="0.001")
    meshes = {geom.get("mesh") for geom in root.iter("geom")}
    for assets in root.iter("asset"):
        for each in list(assets):
            each.attrib.pop("texture", None)
            if each.tag == "texture" or (each.tag == "mesh" and each.get("name") not in meshes):
                assets.remove(each)
    for size in root.iter("size"):
        size.attrib = {"memory": ARENA}
