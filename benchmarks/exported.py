"""A policy's success in `evaluate`, and as ONNX in an interpreter that has no demograft.

That interpreter needs only onnxruntime and the environment, whose observations must be one Box.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import demograft

PLAY = """
import importlib.util, json, sys
import gymnasium, numpy as np, onnxruntime
assert not any(map(importlib.util.find_spec, ("torch", "demograft")))
if importlib.util.find_spec("gymnasium_robotics"):
    import gymnasium_robotics
session = onnxruntime.InferenceSession(sys.argv[1])
env = gymnasium.make(sys.argv[2], max_episode_steps=int(sys.argv[4]))
results = []
for seed in range(int(sys.argv[3])):
    (observation, _), total, success, ended = env.reset(seed=seed), 0.0, False, False
    states = {each.name: np.zeros((1, each.shape[1]), "f4") for each in session.get_inputs()[1:]}
    while not ended:
        action, *after = session.run(None, {"observation": np.float32([observation]), **states})
        states = dict(zip(states, after))
        observation, reward, terminated, truncated, info = env.step(action[0])
        total, ended = total + reward, terminated or truncated
        success = success or bool(info.get("success", info.get("is_success")))
    results.append((success, total))
print(json.dumps(np.mean(results, axis=0).tolist()))
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("policy", type=Path)
parser.add_argument("python", type=Path, help="the other interpreter")
parser.add_argument("--env", default="AdroitHandDoorSparse-v1")
parser.add_argument("--episodes", type=int, default=100)
parser.add_argument("--steps", type=int, default=200, help="the time limit")
given = parser.parse_args()

limit = {"max_episode_steps": given.steps}
ours = demograft.evaluate(given.policy, env=given.env, env_args=limit, episodes=given.episodes)
print(f"evaluate: success {ours.get('success_rate_any_step')}, return {ours['mean_return']:.2f}")
with tempfile.TemporaryDirectory() as scratch:
    demograft.export_policy(given.policy, format="onnx", out=(graph := Path(scratch, "graph")))
    command = [
        given.python,
        "-I",
        "-c",
        PLAY,
        graph,
        given.env,
        str(given.episodes),
        str(given.steps),
    ]
    success, total = json.loads(subprocess.check_output(command).splitlines()[-1])
print(f"onnxruntime: success {success}, return {total:.2f}")
