"""Train, clone or import the policy that augments."""

import demograft
from stages import DEMOS, TEACHER, params, stage, task, with_variants

with stage():
    teacher = params("teacher")
    source = teacher.get("source", "bc")
    if source == "file":
        out, statistics = TEACHER / "policy.safetensors", teacher.get("statistics")
        demograft.import_policy(teacher["policy"], out=out, statistics=statistics, **task())
    else:
        demograft.train(
            source,
            out=TEACHER,
            demos=None if source == "ppo" else DEMOS,
            seed=teacher.get("seed", 0),
            **task(),
            **{"device": params("device"), **with_variants(teacher.get(source, {}))},
        )
