"""`evaluate` on 25 variants × 10 episodes of HalfCheetah, against a loop over single environments.

Both run the same untrained policy. `evaluate` also runs the nominal task, which is not counted.
"""

import tempfile
import time
from pathlib import Path

import gymnasium
import mujoco
import numpy as np

import demograft

ENV, EPISODES, MULTIPLIERS = "HalfCheetah-v5", 10, [0.75, 0.85, 1, 1.15, 1.25]


def loop(policy, mass, damping):
    env, returns = gymnasium.make(ENV), np.zeros(EPISODES)
    model = env.unwrapped.model
    model.body_mass *= mass
    model.body_inertia *= mass
    model.dof_damping *= damping
    mujoco.mj_setConst(model, env.unwrapped.data)
    for seed in range(EPISODES):
        (seen, _), truncated = env.reset(seed=seed), False
        while not truncated:
            seen, reward, _, truncated, _ = env.step(policy.predict(seen)[0])
            returns[seed] += reward
    return returns.mean()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        out, variants = Path(folder, "policy"), [{"mass": MULTIPLIERS, "damping": MULTIPLIERS}]
        demograft.train("ppo", env=ENV, out=out, steps=1, curve_points=0)
        start = time.perf_counter()
        ours = demograft.evaluate(out, env=ENV, episodes=EPISODES, variants=variants)["variants"]
        middle, policy = time.perf_counter(), demograft.load_policy(out)
        theirs = [loop(policy, each["mass"], each["damping"]) for each in ours]
        seconds = middle - start, time.perf_counter() - middle
    apart = np.abs([each["mean_return"] for each in ours] - np.array(theirs)).max()
    print("evaluate: {:.1f} s; the loop: {:.1f} s".format(*seconds))
    print(f"Ratio: {seconds[1] / seconds[0]:.1f}. Mean returns differ by at most {apart:.2g}.")
