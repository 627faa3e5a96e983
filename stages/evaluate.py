"""Run a trained policy on fresh episodes. Argument: EXPERIMENT-SEED, or _teacher."""

import json
import sys
from pathlib import Path

import demograft
from stages import DEMOS, TEACHER, params, stage, task, with_variants

with stage():
    (run,) = sys.argv[1:]
    folder, settings, cameras = TEACHER, with_variants(params("evaluate")), None
    if run != "_teacher":
        folder = Path("data/policies", run)
        plan = json.loads(Path(f"data/plans/{run.rpartition('-')[0]}.json").read_bytes())
        cameras = plan["settings"].get("cameras")
        held_out = DEMOS.with_name(f"demos.{plan['given'].partition('.')[2]}") / "_held_out"
        if held_out.is_dir() and not settings.get("held_out"):
            settings["held_out"] = held_out
    if not cameras:
        settings.pop("quality", None)
    out = f"data/evaluations/{run}"
    demograft.evaluate(folder / "policy.safetensors", out=out, **task(), **settings)
