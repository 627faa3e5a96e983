"""A camera as MuJoCo's renderer takes it."""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.images import Shape
from demograft.rendering.puppet import moving_bodies
from demograft.rendering.view import EXAMPLE, OWN, Camera

NEAREST = 0.15  # of the model's extent: how near a camera on a robot is taken to come to things
OWN_RADII = 6  # A link of that robot gets no more detail for being nearer than this.


def camera_names(model: mujoco.MjModel | None) -> list[str]:
    """One that has no name is called by its number."""
    return [model.camera(each).name or str(each) for each in range(model.ncam)] if model else []


def unknown_camera(
    name: str, model: mujoco.MjModel | None, env: str, images: Iterable[str] = ()
) -> DemograftError:
    """`images` are those that the environment observes."""
    if model is None:
        return DemograftError(
            f"cameras: {env} has no MuJoCo model, and so no camera {name!r:.80}. Use "
            f"{''.join(f'{each}, or ' for each in images)}{OWN}, which is the environment's own "
            "render()."
        )
    names = dict.fromkeys([*images, *camera_names(model), OWN])
    return DemograftError(
        f"cameras: {env} has no camera {name!r:.80}. Its cameras are {', '.join(names)}. Give "
        f"any other by its pose, as in {EXAMPLE.partition(' or ')[2]}."
    )


class Lens:
    """`own` holds the fields of MjvCamera with which the environment draws itself."""

    def __init__(
        self, model: mujoco.MjModel, camera: Camera, env: str, own: Mapping[str, Any] | None = None
    ) -> None:
        self._model, self._camera, self.abstract = model, camera, mujoco.MjvCamera()
        self._body: int | None = None
        # A shift, and a turn as a matrix, both in the camera's own forward, right and up.
        self.nudge: tuple[np.ndarray, np.ndarray] | None = None
        if camera.name == OWN:
            for field, value in (own or {}).items():
                setattr(self.abstract, field, value)
        elif camera.pos is None:
            if camera.name not in (names := camera_names(model)):
                raise unknown_camera(camera.name, model, env)
            self.abstract.type = mujoco.mjtCamera.mjCAMERA_FIXED
            self.abstract.fixedcamid = names.index(camera.name)
        else:
            bodies = [model.body(each).name for each in range(model.nbody)]
            if camera.body and camera.body not in bodies:
                raise DemograftError(
                    f"cameras: {env} has no body {camera.body!r:.80}. Its bodies are "
                    f"{', '.join(filter(None, bodies))}."
                )
            self._body = bodies.index(camera.body) if camera.body else None
            self._points = np.array([camera.pos, camera.lookat])
            # The camera is upright in the frame of what it rides on.
            self._up = axes(*aim(copy.copy(self.abstract), *self._points))[2]
            aim(self.abstract, *self._points)

    def update(
        self, data: mujoco.MjData, option: mujoco.MjvOption, scene: mujoco.MjvScene, mask: int
    ) -> None:
        """Fill `scene` with the things of the categories in `mask`, as this camera sees them."""
        model, fovy, named = self._model, self._camera.fovy, self.abstract.fixedcamid
        if self._body is not None:
            rotation = data.xmat[self._body].reshape(3, 3)
            aim(self.abstract, *(data.xpos[self._body] + self._points @ rotation.T))
        if fovy and named >= 0:
            model.cam_fovy[named], model.cam_sensorsize[named] = fovy, 0
        usual = model.vis.global_.fovy
        model.vis.global_.fovy = fovy or usual
        mujoco.mjv_updateScene(model, data, option, None, self.abstract, mask, scene)
        model.vis.global_.fovy = usual
        if self._body is not None:
            for eye in scene.camera:
                eye.up = rotation @ self._up
        if self.nudge is None:
            return
        for eye in scene.camera:
            own = np.array([eye.forward, np.cross(eye.forward, eye.up), eye.up])
            eye.pos += self.nudge[0] @ own
            eye.forward, _, eye.up = self.nudge[1] @ own

    @cached_property
    def mount(self) -> int:
        """The body that it is fixed to."""
        named = self.abstract.fixedcamid
        return int(self._model.cam_bodyid[named]) if named >= 0 else self._body or 0

    @cached_property
    def rides(self) -> bool:
        """Whether it is fixed to something that moves."""
        return bool(moving_bodies(self._model)[self.mount])

    @cached_property
    def follows(self) -> bool:
        """Whether it moves or turns during an episode."""
        named = self.abstract.fixedcamid
        return bool(self.rides or (named >= 0 and self._model.cam_mode[named]))


def frustum(scene: mujoco.MjvScene, shape: Shape) -> np.ndarray:
    """As columns, the outward normals of four planes through the eye that enclose what it sees,
    in its own forward, right and up. An orthographic camera has none, and gets zeros."""
    eye = scene.camera[0]
    high = max(eye.frustum_top, -eye.frustum_bottom)
    wide = abs(eye.frustum_center) + (eye.frustum_width or high * shape[1] / shape[0])
    across, above = np.arctan2([wide, high], eye.frustum_near)
    sides = [(-np.sin(across), side * np.cos(across), 0) for side in (-1, 1)]
    sides += [(-np.sin(above), 0, side * np.cos(above)) for side in (-1, 1)]
    return np.array(sides).T * (not eye.orthographic)


def pixel_widths(lens: Lens, data: mujoco.MjData, scene: mujoco.MjvScene, rows: int) -> np.ndarray:
    """How wide a pixel is at each geom, allowing for what may yet come nearer."""
    model, eye = data.model, scene.camera[0]
    width = (eye.frustum_top - eye.frustum_bottom) / rows
    if eye.orthographic:
        return np.full(model.ngeom, width)
    distances = np.linalg.norm(data.geom_xpos - eye.pos, axis=1)
    radii = np.full(model.ngeom, 0.5)
    if lens.rides:
        is_own = model.body_rootid[model.geom_bodyid] == model.body_rootid[lens.mount]
        distances[~is_own] = distances[~is_own].clip(max=NEAREST * model.stat.extent)
        radii[is_own] = OWN_RADII
    return np.asarray(distances.clip(radii * model.geom_rbound) * width / eye.frustum_near)


def aim(camera: mujoco.MjvCamera, pos: np.ndarray, lookat: np.ndarray) -> tuple[float, float]:
    """Put a free camera at `pos`, and return its azimuth and elevation. Looking straight down, it
    has y at the top."""
    x, y, z = lookat - pos
    camera.lookat, camera.distance = lookat, np.linalg.norm(lookat - pos)
    camera.azimuth = np.degrees(np.arctan2(y, x)) if x or y else 90.0
    camera.elevation = np.degrees(np.arctan2(z, np.hypot(x, y)))
    return camera.azimuth, camera.elevation


def axes(azimuth: float, elevation: float) -> np.ndarray:
    """The forward, right and up vectors of a free camera with these angles, in degrees."""
    turn, tilt = np.radians([azimuth, elevation])
    forward = np.array([np.cos(tilt) * np.cos(turn), np.cos(tilt) * np.sin(turn), np.sin(tilt)])
    right = np.array([np.sin(turn), -np.cos(turn), 0.0])
    return np.array([forward, right, np.cross(right, forward)])
