"""The mean confidence of the human door demonstrations, by fifth of an episode."""

import tempfile
from pathlib import Path

import pandas as pd
from common import parser

import demograft

file = parser(__doc__).parse_args().data / "dapg/door-v0_demos.pickle"
for env in ("AdroitHandDoor-v1", "AdroitHandDoorSparse-v1"):
    with tempfile.TemporaryDirectory() as scratch:
        demos, teacher, rollouts, scores = (Path(scratch, name) for name in "dtrs")
        demograft.load(file, env=env, out=demos)
        cloning = {"noise": 0.3, "steps": 1000, "curve_points": 0}
        demograft.train("bc", env=env, demos=demos, out=teacher, **cloning)
        demograft.augment(demos, policy=teacher, out=rollouts, stride=19, rollouts=1, horizon=40)
        demograft.score(demos, augmentations=rollouts, out=scores)
        rows = pd.read_parquet(scores)
    fifth = 5 * rows["step"] // rows.groupby("episode_id")["step"].transform("size")
    print(env, *(f"{each:.2f}" for each in rows["confidence"].groupby(fifth).mean()))
