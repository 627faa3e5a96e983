"""Wall time to 95% of the best demonstrator: the quick recipe against Stable-Baselines3's PPO.

Both clocks include the imports and leave out the evaluations, of 20 episodes.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import BEST, FILES, parser

STARTED = time.perf_counter()
GOAL = 0.95
QUICK = Path(__file__).parents[1] / "recipes/quick"
PIPELINE_KEYS = ("algorithm", "given")
SECONDS_BETWEEN_PEER_EVALUATIONS = 20

# RL Zoo's hyperparams/ppo.yml. All normalise observations and rewards.
TUNED = (
    "batch_size gamma learning_rate ent_coef clip_range n_epochs gae_lambda max_grad_norm vf_coef"
)
ZOO = {
    "HalfCheetah": (64, 0.98, 2.0633e-05, 0.000401762, 0.1, 20, 0.92, 0.8, 0.58096),
    "Hopper": (32, 0.999, 9.80828e-05, 0.00229519, 0.2, 5, 0.99, 0.7, 0.835671),
    "Walker2d": (32, 0.99, 5.05041e-05, 0.000585045, 0.1, 20, 0.95, 1, 0.871923),
}
ZOO_SWIMMER = {"gamma": 0.9999, "n_steps": 1024, "batch_size": 256, "learning_rate": 6e-4}


class Clock:
    """Seconds since the process began, less those of the evaluations."""

    def __init__(self, task):
        self.goal, self.paused, self.best = GOAL * BEST[task], 0.0, -float("inf")

    def now(self):
        return time.perf_counter() - STARTED - self.paused

    def look(self, evaluate, steps, last=False):
        """End the process at the first evaluation that reaches the goal."""
        seconds = self.now()
        self.best = max(self.best, evaluate())
        self.paused += self.now() - seconds
        if (reached := self.best >= self.goal) or last:
            result = {"reached": reached, "seconds": round(seconds, 1), "steps": steps}
            print(json.dumps(result | {"best return": round(self.best)}))
            sys.exit()


def ours(args):
    import demograft
    from demograft.base.params_file import read_params
    from demograft.learning.curve import LearningCurve
    from demograft.policies.file import save_policy

    clock, env, folder = Clock(args.task), f"{args.task}-v5", Path(args.work)
    demos, teacher, rollouts, scores, policy = (folder / name for name in "abcde")

    params = read_params(QUICK)
    graft = {k: v for k, v in params["experiments"]["graft"].items() if k not in PIPELINE_KEYS}

    def look(curve, learned, steps, total, **_):
        save_policy(learned, policy)
        clock.look(
            lambda: demograft.evaluate(policy, env=env)["mean_return"],
            steps,
            last=steps > 0.98 * graft["steps"],
        )

    demograft.load(sorted(args.data.glob(FILES[args.task])), env=env, out=demos)
    demograft.train(
        "bc", env=env, demos=demos, out=teacher, seed=args.seed, **params["teacher"]["bc"]
    )
    demograft.augment(
        demos, policy=teacher, out=rollouts, **params["augment"] | {"seed": args.seed}
    )
    demograft.score(demos, augmentations=rollouts, out=scores, **params["score"])
    LearningCurve.measure = look  # in the place of the learning curve's episodes
    options = {"demos": demos, "scores": scores, "seed": args.seed, **graft}
    demograft.train("graft", env=env, out=folder / "graft", **options)


def peer(args):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    import demograft

    torch.set_num_threads(args.peer_threads)
    clock, env, folder = Clock(args.task), f"{args.task}-v5", Path(args.work)
    settings, copies = {**ZOO_SWIMMER, "gae_lambda": 0.98}, 4
    if args.task in ZOO:
        network = {"log_std_init": -2, "ortho_init": False, "activation_fn": torch.nn.ReLU}
        settings, copies = dict(zip(TUNED.split(), ZOO[args.task]), n_steps=512), 1
        settings["policy_kwargs"] = network | {"net_arch": [256, 256]}
    envs = VecNormalize(make_vec_env(env, copies, args.seed), gamma=settings["gamma"])
    model = PPO("MlpPolicy", envs, seed=args.seed, device="cpu", **settings)

    def evaluate():
        model.save(folder / "model.zip")
        envs.save(folder / "vecnormalize.pkl")
        demograft.import_policy(folder, env=env, out=folder / "policy")
        return demograft.evaluate(folder / "policy", env=env)["mean_return"]

    while True:
        due = min(clock.now() + SECONDS_BETWEEN_PEER_EVALUATIONS, args.limit)
        while clock.now() < due:
            model.learn(1, reset_num_timesteps=False)  # one round
        clock.look(evaluate, model.num_timesteps, last=clock.now() >= args.limit)


def main():
    options = parser(__doc__)
    options.add_argument("--tasks", nargs="+", choices=FILES, default=list(FILES))
    options.add_argument("--sides", nargs="+", choices=("ours", "peer"), default=["ours", "peer"])
    options.add_argument("--limit", type=float, default=900, help="the peer's seconds")
    options.add_argument("--peer-threads", type=int, default=1, help="torch's, for the peer")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--here", nargs=3, metavar=("SIDE", "TASK", "WORK"), help="run just this")
    args = options.parse_args()
    if args.here:
        side, args.task, args.work = args.here
        {"ours": ours, "peer": peer}[side](args)
    for task in args.tasks:
        for side in args.sides:
            with tempfile.TemporaryDirectory() as work:
                command = [sys.executable, *sys.argv, "--here", side, task, work]
                done = subprocess.run(command, capture_output=True, text=True)
                print(task, side, done.stdout.strip() or done.stderr, flush=True)


if __name__ == "__main__":
    main()
