"""Write this study's demonstrations, by two scripted gunners in plain Gymnasium.

Run it in the project: PYTHONPATH=envs python demonstrate.py
"""

from typing import Any

import gymnasium
import numpy as np

EPISODES, FIRST_SEED = 40, 1_000_000  # far from the evaluation's seeds
# How far off the target, in m, each one still fires; and how much its hands shake, in rad/s.
GUNNERS = {"steady": (0.4, 0.4), "hasty": (0.7, 0.6)}


def act(seen: np.ndarray, slack: float, shake: float, rng: np.random.Generator) -> dict[str, Any]:
    """Chase the target without leading it, and move only once it is well to the side."""
    miss, aside = seen[:2], seen[5] - seen[2]
    aim = (miss + rng.normal(0, shake, 2)).clip(-1.5, [1.5, 0.8]).astype(np.float32)
    fire = np.linalg.norm(miss) < slack and rng.random() < 0.5
    return {"aim": aim, "fire": int(fire), "move": int(np.sign(aside) * (abs(aside) > 1.1))}


def demonstrate(name: str, seed: int) -> None:
    env: Any = gymnasium.make("turret:Turret-v0")
    data, rng, rows, hits = env.unwrapped.data, np.random.default_rng(seed), [], 0
    for episode in range(EPISODES):
        (seen, _), ended = env.reset(seed=seed + episode), False
        while not ended:
            action = act(seen, *GUNNERS[name], rng)
            row = {
                "observation": seen.astype(np.float32),
                **{f"action/{part}": value for part, value in action.items()},
                # The state before the action. The model's userdata is part of it.
                "qpos": data.qpos.copy(),
                "qvel": data.qvel.copy(),
                "simulator_state": data.userdata.copy(),
            }
            seen, reward, terminated, truncated, info = env.step(action)
            rows.append(row | {"reward": reward, "terminated": terminated, "truncated": truncated})
            ended = terminated or truncated
        hits += info["is_success"]
    columns: dict[str, Any] = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    np.savez_compressed(f"data/raw/{name}.npz", **columns)
    print(f"{name}: hit {hits} of {EPISODES} targets")


if __name__ == "__main__":
    for place, gunner in enumerate(GUNNERS):
        demonstrate(gunner, FIRST_SEED + place * EPISODES)
