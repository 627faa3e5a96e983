"""Run a trained policy on fresh episodes. Argument: EXPERIMENT-SEED."""

import sys

import demograft
from stages import params, stage, task, with_variants

with stage():
    (run,) = sys.argv[1:]
    policy, out = f"data/policies/{run}/policy.safetensors", f"data/evaluations/{run}"
    demograft.evaluate(policy, out=out, **task(), **with_variants(params("evaluate")))
