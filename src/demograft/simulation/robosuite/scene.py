"""The part of a robosuite scene that lies in the model: objects' sizes, and fixed bodies' places.

robosuite draws new sizes by compiling the whole model again. Here only the object is compiled, and
its rows are copied into the model.
"""

from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from demograft.base.errors import DemograftError
from demograft.simulation.robosuite.arguments import imported

# What the compiler derives from the shapes of a body's geoms.
OF_BODY = ("body_mass", "body_inertia", "body_ipos", "body_iquat", "body_sameframe")
OF_GEOMS = ("geom_rbound", "geom_aabb", "geom_sameframe")
OF_NODES = ("bvh_aabb", "bvh_child", "bvh_depth")
# If none of these has changed, nothing that is derived has.
SOURCES = ("geom_size", "geom_pos", "geom_friction", "body_pos", "body_quat", "body_mass")
DENSITY, FRICTION = 1000.0, 1.0  # MuJoCo's defaults


def _redrawn(env: Any) -> Iterator[tuple[Any, Any]]:
    """Each object whose sizes a hard reset draws, and a new one that is drawn in the same way."""
    objects, rng = imported().models.objects, env.rng
    if hasattr(env, "cube"):
        yield (
            env.cube,
            objects.BoxObject("cube", size_min=[0.02] * 3, size_max=[0.022] * 3, rng=rng),
        )
    if hasattr(env, "hammer"):
        yield env.hammer, objects.HammerObject("hammer", rng=rng)
    if hasattr(env, "peg"):
        low, high = ((radius, env.peg_length) for radius in env.peg_radius)
        yield env.peg, objects.CylinderObject("peg", size_min=low, size_max=high, rng=rng)
    if hasattr(env, "transport"):
        handle = {"handle_radius": 0.015, "handle_length": 0.2, "handle_density": 150.0}
        rest = {"handle_friction": 4.0, "head_density_ratio": 1.5, "rng": rng}
        yield env.transport.payload, objects.HammerObject("payload", **handle | rest)


class Scene:
    def __init__(self, env: Any) -> None:
        self._env, model = env, env.sim.model._model
        self.model, self._scratch = model, mujoco.MjData(model)
        objects = imported().models.objects
        sized = [k for k in env.model.mujoco_objects if isinstance(k, objects.PrimitiveObject)]
        sized += [old for old, _ in _redrawn(env)]
        self._sized = sorted({model.body(each.root_body).id for each in sized})
        self.geoms = np.flatnonzero(np.isin(model.geom_bodyid, self._sized)).tolist()
        fixed = (model.body_parentid == 0) & (model.body_jntnum == 0) & (model.body_mocapid < 0)
        self.markers = getattr(env.model.mujoco_arena, "markers", [])  # Wipe's dirt
        self.bodies = np.flatnonzero(fixed)[1:].tolist()
        self.bodies += [model.body(each.root_body).id for each in self.markers]
        # Each geom's density and sliding friction, before any dynamics variant multiplies them.
        self.materials = np.zeros((len(self.geoms), 2))
        self._read_geoms(env.model.worldbody)
        self._first = {name: getattr(model, name).copy() for name in SOURCES}
        self._first_materials, self._settled = self.materials.copy(), b""

    def draw(self) -> None:
        """Begin a new scene. robosuite's soft reset then places its objects."""
        for name in ("geom_size", "geom_pos", "body_pos", "body_quat"):
            getattr(self.model, name)[:] = self._first[name]
        self.materials[:] = self._first_materials
        for old, new in _redrawn(self._env):
            vars(old).update(vars(new))  # in place, since the samplers of places refer to it
            self._read_geoms(new.get_obj())
        self.settle()

    def read(self, root: Element) -> None:
        """Take the sizes and places of the bodies and geoms that an MJCF tree names as we do."""
        self._read_geoms(root)
        for body, element in self._elements(root, "body", self.bodies):
            self.model.body_pos[body] = _numbers(element, "pos", [0, 0, 0])
            quat = _numbers(element, "quat", [1, 0, 0, 0])
            mujoco.mju_normalize4(quat)
            self.model.body_quat[body] = quat

    def _read_geoms(self, root: Element) -> None:
        model = self.model
        for geom, element in self._elements(root, "geom", self.geoms):
            count = np.count_nonzero(model.geom_size[geom])
            size = _numbers(element, "size", model.geom_size[geom, :count], least=1e-5)
            model.geom_size[geom, :count] = size
            model.geom_pos[geom] = _numbers(element, "pos", [0, 0, 0])
            self.materials[self.geoms.index(geom)] = (
                *_numbers(element, "density", [DENSITY], least=1e-3),
                *_numbers(element, "friction", [FRICTION], least=0),
            )

    def write(self, root: Element) -> None:
        """The inverse of `read`."""
        model = self.model
        for body, element in self._elements(root, "body", self.bodies):
            element.attrib.pop("euler", None)
            element.attrib.update(
                pos=_text(model.body_pos[body]), quat=_text(model.body_quat[body])
            )
        for geom, element in self._elements(root, "geom", self.geoms):
            density, friction = self.materials[self.geoms.index(geom)]
            element.attrib.update(
                size=_text(model.geom_size[geom]),
                pos=_text(model.geom_pos[geom]),
                density=_text([density]),
                friction=_text([friction, *model.geom_friction[geom, 1:]]),
            )

    def _elements(self, root: Element, tag: str, ids: list[int]) -> list[tuple[int, Element]]:
        named = {getattr(self.model, tag)(each).name: each for each in ids}
        return [(named[k.get("name")], k) for k in root.iter(tag) if k.get("name") in named]

    def settle(self) -> None:
        """Derive the rest of the model, if a reset, a restore or a variant has edited it."""
        if self._sources() != self._settled:
            for body in self._sized:
                self._compile(body)
            mujoco.mj_setConst(self.model, self._scratch)
            self._settled = self._sources()

    def _sources(self) -> bytes:
        return b"".join([self.materials.tobytes(), *(getattr(self.model, k).data for k in SOURCES)])

    def _compile(self, body: int) -> None:
        model, spec = self.model, mujoco.MjSpec()
        spec.compiler.inertiagrouprange = [0, 0]  # as in all of robosuite's models
        alone, geoms = spec.worldbody.add_body(), np.flatnonzero(model.geom_bodyid == body)
        density, friction = self.materials[np.searchsorted(self.geoms, geoms)].T
        for geom, own_density in zip(geoms, density):
            alone.add_geom(
                type=mujoco.mjtGeom(model.geom_type[geom]),
                size=model.geom_size[geom],
                pos=model.geom_pos[geom],
                quat=model.geom_quat[geom],
                group=model.geom_group[geom],
                contype=model.geom_contype[geom],
                conaffinity=model.geom_conaffinity[geom],
                density=own_density,
            )
        compiled = spec.compile()
        nodes = model.body_bvhadr[body] + np.arange(model.body_bvhnum[body])
        for names, rows in ((OF_BODY, [body]), (OF_GEOMS, geoms), (OF_NODES, nodes)):
            for name in names:
                getattr(model, name)[rows] = getattr(compiled, name)[-len(rows) :]
        leaves = compiled.bvh_nodeid[-len(nodes) :]
        model.bvh_nodeid[nodes] = np.where(leaves < 0, leaves, leaves + geoms[0])
        # A dynamics variant multiplies every body and geom alike, as the robot and floor show.
        link = self._first["body_mass"][: self._sized[0]].argmax()
        factor = model.body_mass[link] / self._first["body_mass"][link]
        model.body_mass[body] *= factor
        model.body_inertia[body] *= factor
        factor = model.geom_friction[0, 0] / self._first["geom_friction"][0, 0]
        model.geom_friction[geoms, 0] = friction * factor


def _numbers(element: Element, name: str, default: Any, least: float = -1e6) -> np.ndarray:
    """The first numbers of an attribute, as many as the `default` has."""
    try:
        words = element.attrib[name].split() if name in element.attrib else default
        numbers = np.array(words[: len(default)], np.float64)
    except ValueError:
        numbers = np.zeros(0)
    if len(numbers) != len(default) or not ((least <= numbers) & (numbers <= 1e6)).all():
        raise DemograftError(
            f"its model_file gives {element.get('name')} the {name} {element.get(name)!r:.80}, "
            "which robosuite cannot have written. Get the file again."
        )
    return numbers


def _text(numbers: Any) -> str:
    return " ".join(repr(float(each)) for each in numbers)
