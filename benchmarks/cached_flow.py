"""A fully cached flow against `dvc repro`. Run it in a finished project, with PREFECT_API_URL set
to a running server."""

import os
import sys
from statistics import median

from common import measure

if not os.environ.get("PREFECT_API_URL"):
    sys.exit("Set PREFECT_API_URL, as `python -m flows.serve` prints it.")
commands = {"dvc repro": ["dvc", "repro"], "flow": ["python", "-m", "flows.pipeline"]}
turns = [{name: measure(*command).seconds for name, command in commands.items()} for _ in range(5)]
plain, flow = (median(turn[name] for turn in turns) for name in commands)
print(f"dvc repro {plain:.1f} s, flow {flow:.1f} s: {flow - plain:+.1f} s (medians of 5)")
