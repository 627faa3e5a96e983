"""The default study from the start of `demograft run` to its report, and where its time goes.

The machine should be otherwise idle. Timers in the stages' own processes add up the processor time
of the environment's `step` and `reset`, and of the gradient steps.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import psutil
from common import measure

import demograft
from demograft.base.machine import core_count

# This is added to the study's stages/__init__.py, so every stage runs it first.
TIMERS = """
import atexit, os, time

_seconds = {"physics": 0.0, "gradients": 0.0}


def _timed(owner, name, kind):
    function = getattr(owner, name)

    def timed(*arguments, **keywords):
        start = time.thread_time()
        result = function(*arguments, **keywords)
        _seconds[kind] += time.thread_time() - start
        return result

    setattr(owner, name, timed)


@atexit.register
def _write_seconds():
    stage = os.environ["DVC_STAGE"].partition("@")[0]
    with open(os.environ["SECONDS_FILE"], "a") as file:
        print(json.dumps({"stage": stage, "all": time.process_time(), **_seconds}), file=file)


if os.environ["DVC_STAGE"].startswith(("train", "evaluate")):
    sys.path.insert(0, os.path.abspath("envs"))
    import puck
    from demograft.learning import offline
    from demograft.learning.success import agent

    _timed(puck.PuckEnv, "step", "physics")
    _timed(puck.PuckEnv, "reset", "physics")
    _timed(agent.SuccessAgent, "update", "gradients")
    _timed(offline, "take_gradient_steps", "gradients")
"""


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def main(folder: Path) -> None:
    demograft.init(project := folder / "study", recipe="puck")
    with (project / "stages/__init__.py").open("a") as file:
        file.write(TIMERS)
    log, cores, before = folder / "seconds", core_count(), busy_seconds()
    wall = measure("demograft", "run", cwd=project, SECONDS_FILE=str(log)).seconds
    busy, parts = busy_seconds() - before, Counter[str]()
    for each in map(json.loads, log.read_text().splitlines()):
        bare = {kind: each[kind] for kind in ("physics", "gradients")}
        parts.update(bare | {f"the rest of {each['stage']}": each["all"] - sum(bare.values())})
    parts["DVC, and the one start-up"] = busy - parts.total()
    parts["idle"] = cores * wall - busy
    for name, seconds in parts.most_common():
        print(f"| {name} | {seconds:.1f} s | {seconds / cores / wall:.1%} |")
    bare = (parts["physics"] + parts["gradients"]) / cores
    print(f"{wall:.0f} s on {cores} cores, which were {busy / cores / wall:.0%} busy.")
    print(f"That is {wall / bare:.2f} times the bare physics and gradient steps.")
    print(f"A second run takes {measure('demograft', 'run', cwd=project).seconds:.1f} s.")
    for name, each in json.loads((project / "data/report/metrics.json").read_bytes()).items():
        print(f"{name}: {each['success_rate_any_step']:.0%}")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--keep", type=Path, help="an empty folder in which to leave the study")
    with tempfile.TemporaryDirectory() as scratch:
        main(options.parse_args().keep or Path(scratch))
