"""One scripted episode of robosuite's Can or Square, with its default controller."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import plain_robosuite
from scipy.spatial.transform import Rotation

import demograft

TASKS = {"can": "PickPlaceCan", "square": "NutAssemblySquare"}
ENV_ARGS = {"horizon": 400}  # robomimic's
STEP, TURN = 0.05, 0.5  # metres and radians, by which an action of 1 moves the hand's target
OPEN, CLOSED = -1.0, 1.0
WAIT, MOST_STEPS = 8, 60  # steps for the gripper, and for one move


def yaw_of(matrix: np.ndarray) -> float:
    return float(np.arctan2(matrix[1, 0], matrix[0, 0]))


class Arm:
    def __init__(self, env) -> None:
        self.data, self.site = env.sim.data, env.robots[0].eef_site_id["right"]
        self.yaw = yaw_of(self.pose)

    @property
    def place(self) -> np.ndarray:
        return self.data.site_xpos[self.site].copy()

    @property
    def pose(self) -> np.ndarray:
        return self.data.site_xmat[self.site].reshape(3, 3)

    def toward(self, target: np.ndarray, grip: float) -> np.ndarray:
        upright = Rotation.from_euler("xz", [np.pi, self.yaw])
        turn = (upright * Rotation.from_matrix(self.pose).inv()).as_rotvec()
        move = (target - self.place) / STEP
        return np.r_[move / max(1, abs(move).max()), (turn / TURN).clip(-0.5, 0.5), grip]

    def go(self, target: np.ndarray, grip: float, within: float = 0.008) -> Iterator[np.ndarray]:
        for _ in range(MOST_STEPS):
            action = self.toward(target, grip)
            if np.linalg.norm(target - self.place) < within and abs(action[3:6]).max() < 0.08:
                return
            yield action

    def grip(self, grip: float) -> Iterator[np.ndarray]:
        target = self.place
        for _ in range(WAIT):
            yield self.toward(target, grip)

    def pick(self, place: np.ndarray, height: float) -> Iterator[np.ndarray]:
        yield from self.go(np.add(place, [0, 0, 0.08]), OPEN, 0.015)
        yield from self.go(place, OPEN)
        yield from self.grip(CLOSED)
        yield from self.go(np.r_[place[:2], height], CLOSED, 0.03)

    def put(self, place: np.ndarray, height: float) -> Iterator[np.ndarray]:
        yield from self.go(np.r_[place[:2], height], CLOSED, 0.005)
        yield from self.go(place, CLOSED, 0.02)
        yield from self.grip(OPEN)
        yield from self.go(np.r_[place[:2], height], OPEN, 0.02)


def can(env, arm: Arm) -> Iterator[np.ndarray]:
    yield from arm.pick(arm.data.body_xpos[env.obj_body_id["Can"]] + [0, 0, 0.015], 1.02)
    yield from arm.put(np.r_[env.target_bin_placements[env.object_id][:2], 0.9], 1.02)


def square(env, arm: Arm) -> Iterator[np.ndarray]:
    """Take the nut by its handle, and turn it by as little as squares it with the peg."""
    nut, handle = env.obj_body_id["SquareNut"], env.object_site_ids[0]

    def yaw() -> float:
        return yaw_of(arm.data.body_xmat[nut].reshape(3, 3))

    arm.yaw += (yaw() + np.pi / 2 - arm.yaw + np.pi / 2) % np.pi - np.pi / 2
    table = env.table_offset[2]
    yield from arm.pick(np.r_[arm.data.site_xpos[handle][:2], table + 0.01], 1.0)
    arm.yaw -= (yaw() + np.pi / 4) % (np.pi / 2) - np.pi / 4
    yield from arm.go(arm.place, CLOSED)
    held = arm.place - arm.data.body_xpos[nut]
    yield from arm.put(np.r_[(arm.data.body_xpos[env.peg1_body_id] + held)[:2], table + 0.05], 1.0)


def demonstrate(name: str, seed: int, out: Path) -> None:
    """Load the first episode that succeeds, from this `seed` on, into the table `out`."""
    env = plain_robosuite.make(TASKS[name], ENV_ARGS)
    for each in range(seed, seed + 10):
        seen, rows = plain_robosuite.reset(env, each), []
        for action in {"can": can, "square": square}[name](env, Arm(env)):
            before = plain_robosuite.flat(seen)
            seen, reward, *_ = env.step(action := np.float32(action))
            rows.append((before, action, reward, each))
        if env._check_success():
            break
    else:
        raise RuntimeError(f"The script did not finish {name} with ten seeds from {seed}.")
    names = ("observations", "actions", "rewards", "seed")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            file := Path(folder) / "episode.npz", **dict(zip(names, map(np.array, zip(*rows))))
        )
        demograft.load(file, env=f"robosuite:{TASKS[name]}", env_args=ENV_ARGS, out=out, workers=1)
