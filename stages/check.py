"""Validate params.yaml, and record the task and this machine's CPU and packages."""

from pathlib import Path

import demograft
from stages import TASK, VARIANTS, VERSIONS, params, stage, write_json

with stage():
    checked = demograft.check()
    write_json(TASK, checked["task"])
    write_json(VARIANTS, checked["variants"])
    write_json(Path("data/plans/_inputs.json"), checked["inputs"])
    write_json(Path("data/plans/_cameras.json"), checked["cameras"])
    write_json(Path("data/plans/_render.json"), checked["render"])
    write_json(VERSIONS, checked["versions"])
    # Each of these stages depends on its own file, and so on no set of variants that it leaves out.
    used = checked["variants_in"]
    teacher = {"variants": [used["teacher.ppo"], used["teacher.graft"]]}
    write_json(Path("data/plans/_teacher.json"), teacher | {"teacher_reads": [str(VARIANTS)]})
    write_json(Path("data/plans/_augment.json"), [used["augment"], used["profile"]])
    files = [str(VARIANTS), *(params("evaluate")[key] for key in checked["evaluate"])]
    evaluate = {"files": checked["evaluate"], "variants": used["evaluate"]}
    write_json(Path("data/plans/_evaluate.json"), evaluate | {"evaluate_reads": files})
    write_json(Path("data/environment.json"), checked["environment"])
