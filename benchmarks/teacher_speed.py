"""The sparse learner's updates, and the default study's whole teacher, against commit 75ceec4's.

Each contender is a new process, they take turns, and a figure is the median of the turns. An update
has the learner's default sizes, and includes drawing its batch. The teacher is the `train` command
with the study's settings, on all cores, at equal steps. Compiled code is cached beforehand.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from common import measure, source_of

import demograft
from demograft.base.params_file import read_params

ROOT, EARLIER, ENV = Path(__file__).parents[1], "75ceec4", "puck:Puck-v0"
TURNS, TEACHER_STEPS, UPDATES_IN_A_ROUND = 3, 60_000, 64


def update_microseconds(demos: str, is_earlier: bool) -> float:
    if is_earlier:
        from demograft.learning.success.replay import SuccessReplay

        from demograft.learning.success.agent import SuccessAgent

        drawing, learning = (SuccessReplay, "batches"), (SuccessAgent, "update")
    else:
        from demograft.learning.off_policy.loop import Loop
        from demograft.learning.success.sampler import SuccessExperience

        drawing, learning = (SuccessExperience, "draw_batches"), (Loop, "_learn")
    draw, learn, draws, rounds = getattr(*drawing), getattr(*learning), [0.0], []

    def timed(*given):
        result = learn(*given)
        rounds.append(time.perf_counter() - draws[-1])
        return result

    setattr(*drawing, lambda *given: (draws.append(time.perf_counter()), draw(*given))[1])
    setattr(*learning, timed)
    settings = {"steps": 12_000, "clone_steps": 100, "curve_points": 0, "validation_share": 0}
    with tempfile.TemporaryDirectory() as out:
        demograft.train("graft", env=ENV, demos=demos, out=out, workers=1, **settings)
    return 1e6 * median(rounds[len(rounds) // 2 :]) / UPDATES_IN_A_ROUND  # The actor learns too.


def turn(source: Path, folder: Path, number: int) -> tuple[float, float]:
    library, demos = {"PYTHONPATH": str(source / "src")}, folder / "demos"
    if not number:
        file = ROOT / "data/raw/puck.npz"
        measure("demograft", "load", file, "--env", ENV, "--out", demos, cwd=ROOT, **library)
    command = [sys.executable, __file__, demos, json.dumps(source != ROOT)]
    update = float(subprocess.check_output(command, cwd=ROOT, env=os.environ | library))
    settings = read_params(ROOT)["teacher"]["graft"] | {"stop_when_solved": False}
    flags = [f"--set={key}={json.dumps(each)}" for key, each in settings.items() if key != "steps"]
    flags += [
        "--env",
        ENV,
        "--demos",
        demos,
        "--steps",
        TEACHER_STEPS,
        "--out",
        folder / str(number),
    ]
    return update, measure("demograft", "train", "graft", *flags, cwd=ROOT, **library).seconds


if __name__ == "__main__" and sys.argv[1:]:
    print(update_microseconds(sys.argv[1], json.loads(sys.argv[2])))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sources = {"now": ROOT, "then": source_of(EARLIER, Path(scratch, "source"))}
        turns = [[turn(v, Path(scratch, k), n) for k, v in sources.items()] for n in range(TURNS)]
    for place, name in enumerate(("An update, in µs", "The teacher, in s")):
        now, then = (median(each[side][place] for each in turns) for side in (0, 1))
        print(f"{name}: {now:.1f} against {then:.1f}, {then / now:.2f} times as fast")
