"""Train one experiment with one seed. Arguments: the experiment's name, the seed."""

import json
import sys
from pathlib import Path

import demograft
from stages import given_inputs, stage, task

with stage():
    name, seed = sys.argv[1:]
    plan = json.loads(Path(f"data/plans/{name}.json").read_bytes())
    out, given = f"data/policies/{name}-{seed}", given_inputs(plan["given"])
    inputs = {key: given[key] for key in plan.get("reads", given)}
    demograft.train(out=out, seed=int(seed), **task(), **inputs, **plan["settings"])
