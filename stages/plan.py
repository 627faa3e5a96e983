"""Write an experiment's settings with the hash of its inputs. Argument: the experiment's name.

The train stages depend on this file, so they rerun when either changes and at no other time.
A table or scores carry the hashes of what they came from, and a table's index those of its videos.
"""

import hashlib
import json
import sys
from pathlib import Path

from stages import DEMOS, given_inputs, params, with_variants, write_json

(name,) = sys.argv[1:]
settings = with_variants(params("experiments")[name])
if ":" not in settings["algorithm"]:  # your own learner gets only the keys that you give it
    settings.setdefault("device", params("device"))
given = settings.pop("given")
if cameras := json.loads(Path("data/plans/_cameras.json").read_bytes()).get(name):
    settings["cameras"] = cameras
named = [settings[key] for key in ("policy", "gait_reference", "mi_estimator") if settings.get(key)]
digest = hashlib.sha256()
folder = Path("data/prepared", given)
inputs = [*folder.glob("*.parquet"), folder / "_frames/index.json"]
for path in map(Path, named):
    inputs += [path, *path.glob("*.safetensors")]  # a file, or the folder of a run
for path in sorted(filter(Path.is_file, inputs)):
    with path.open("rb") as file:
        digest.update(hashlib.file_digest(file, "sha256").digest())
read = json.loads(Path("data/plans/_inputs.json").read_bytes())[name]
plan = {"given": given, "reads": read, "sha256": digest.hexdigest(), "settings": settings}
# On a cluster, these paths are sent to the worker beside each stage's dependencies.
plan["train_reads"] = named + [str(given_inputs(given)[key]) for key in read]
plan["evaluate_reads"] = [f"{DEMOS}.{given.partition('.')[2]}/_held_out"] * ("." in given)
write_json(Path(f"data/plans/{name}.json"), plan)
