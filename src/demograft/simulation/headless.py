"""Making the environments that are written for a person at a screen, when nobody is watching."""

from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from demograft.simulation.opengl import start_renderers
from demograft.simulation.snapshots.layout import MujocoField

GYM_HIL_WRAPPERS = "gym_hil.wrappers.factory:make_env"  # which sleep for a second at each reset
# gym-hil's controller reads these as the last substep left them, which shows only in a grasp.
GYM_HIL_LAGGING = ("site_xpos", "site_xmat", "cdof", "subtree_com", "qM", "qfrc_bias")


def package_of(source: EnvSpec | None) -> str:
    point = source and source.entry_point
    return (point if isinstance(point, str) else getattr(point, "__module__", "")).partition(".")[0]


def make(source: EnvSpec, arguments: dict[str, Any], draws: bool) -> gymnasium.Env:
    """Unless it `draws`, its observations may lack their images, which take most of a step's time.
    They hold every other part of its observation space."""
    package = package_of(source)
    if package == "gym_hil":  # Its constructor makes a mujoco.Renderer, whatever its arguments.
        start_renderers()
    if source.entry_point == GYM_HIL_WRAPPERS:
        arguments = {"reset_delay_seconds": 0} | arguments
    env = gymnasium.make(source, **arguments)
    own: Any = env.unwrapped
    if package == "gym_hil" and not draws:
        own.image_obs = False
        own.close()  # which frees that renderer, and nothing else
    if package == "gym_pusht" and not draws and own.obs_type == "pixels_agent_pos":
        own.obs_type = "environment_state_agent_pos"
    return env


def lagging_fields(env: gymnasium.Env) -> tuple[MujocoField, ...]:
    """What its snapshots are known to need, beyond what random play shows."""
    own: Any = env.unwrapped
    names = GYM_HIL_LAGGING if type(own).__module__.startswith("gym_hil.") else ()
    return tuple(
        MujocoField(f"data.{k}", "data", k, None, getattr(own.data, k).size) for k in names
    )
