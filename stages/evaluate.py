"""Run a trained policy on fresh episodes. Argument: EXPERIMENT-SEED."""

import json
import sys
from pathlib import Path

import demograft
from stages import DEMOS, params, stage, task, with_variants

with stage():
    (run,) = sys.argv[1:]
    policy, out = f"data/policies/{run}/policy.safetensors", f"data/evaluations/{run}"
    settings = with_variants(params("evaluate"))
    plan = json.loads(Path(f"data/plans/{run.rpartition('-')[0]}.json").read_bytes())
    held_out = DEMOS.with_name(f"demos.{plan['given'].partition('.')[2]}") / "_held_out"
    if held_out.is_dir() and not settings.get("held_out"):
        settings["held_out"] = held_out
    demograft.evaluate(policy, out=out, **task(), **settings)
