"""Peak memory of `augment` and `score` on the Swimmer mixture, with its states multiplied."""

import tempfile
from pathlib import Path

import numpy as np
from common import FILES, measure, parser, prepare

options = parser(__doc__)
options.add_argument("--times", type=int, default=10)
options.add_argument("--frame-skip", type=int, default=4, help="1 is quicker, for the same rows")
arguments = options.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    folder, rng = Path(scratch), np.random.default_rng(0)
    rows = np.unique(np.load(arguments.data / FILES["Swimmer"]), axis=0).repeat(arguments.times, 0)
    np.save(folder / "rows.npy", rng.permutation(rows + rng.normal(0, 1e-3, rows.shape)))
    command = prepare([folder / "rows.npy"], "Swimmer-v5", folder, frame_skip=arguments.frame_skip)
    augment = measure(*command)
    inputs = [folder / "demos", "--augmentations", folder / "rollouts"]
    score = measure("demograft", "score", *inputs, "--out", folder / "scores")
    print(f"{len(rows):,} states: augment {augment.peak_mb:.0f} MB, score {score.peak_mb:.0f} MB")
