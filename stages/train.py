"""Train one experiment with one seed. Arguments: the experiment's name, the seed."""

import json
import sys
from pathlib import Path
from typing import Any

import demograft
from stages import AUGMENTATIONS, DEMOS, SCORES, stage, task

INPUTS: dict[str, dict[str, Any]] = {
    "task": {},
    "demos": {"demos": DEMOS},
    "scores": {"demos": DEMOS, "augmentations": AUGMENTATIONS, "scores": SCORES},
}

with stage():
    name, seed = sys.argv[1:]
    plan = json.loads(Path(f"data/plans/{name}.json").read_bytes())
    out = f"data/policies/{name}-{seed}"
    kind, _, selection = plan["given"].partition(".")
    given = INPUTS[kind]
    if selection:
        scores = DEMOS.with_name(f"scores.{selection}") / SCORES.name
        given = {"demos": DEMOS.with_name(f"demos.{selection}"), "scores": scores}
    inputs = {key: given[key] for key in plan.get("reads", given)}
    demograft.train(out=out, seed=int(seed), **task(), **inputs, **plan["settings"])
