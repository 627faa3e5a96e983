"""PPO with its default settings on tasks that it was not tuned for: each seed's last policy."""

import argparse
import tempfile

import demograft

TASKS = ("CartPole-v1", "Pendulum-v1")

options = argparse.ArgumentParser(description=__doc__)
options.add_argument("--tasks", nargs="+", default=TASKS)
options.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
options.add_argument("--steps", type=int, default=demograft.PPOSettings().steps)
args = options.parse_args()
for env in args.tasks:
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as out:
            demograft.train("ppo", env=env, out=out, seed=seed, steps=args.steps, curve_points=0)
            result = demograft.evaluate(out, env=env, episodes=100)["mean_return"]
        print(f"{env}, seed {seed}: {result:.1f}", flush=True)
