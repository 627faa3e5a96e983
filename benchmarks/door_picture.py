"""The README's picture: a demonstration, branches from one of its states, and the learned policy.

DEMOS and POLICY are a table and a policy of the Adroit door. It needs ffmpeg and OpenGL.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import demograft

ENV = "AdroitHandDoorSparse-v1"
TITLES = ("A human demonstration", "Branches from one of its states", "The policy in new scenes")

options = argparse.ArgumentParser(description=__doc__)
for name in ("demos", "policy", "out"):
    options.add_argument(name, type=Path)
args = options.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    branches, scenes = Path(scratch, "branches"), Path(scratch, "scenes")
    demograft.augment(
        args.demos, policy=args.policy, out=branches, rollouts=3, stride=60, horizon=80
    )
    demograft.record(args.policy, env=ENV, episodes=4, out=scenes)
    command: list[object] = ["ffmpeg", "-y", "-loglevel", "error"]
    for place, (table, count) in enumerate([(args.demos, 1), (branches, 4), (scenes, 4)]):
        video, width = Path(scratch, f"{place}.mp4"), 320 if count == 1 else 160
        state = {"state": 1} if table == branches else {}
        demograft.video(table, out=video, episodes=count, width=width, seconds=2, **state)
        command += ["-i", video]
    titled = [
        f"[{place}]pad=iw+4:ih+26:2:26:white,drawtext=text='{title}':fontsize=16:x=4:y=5[v{place}]"
        for place, title in enumerate(TITLES)
    ]
    joined = "[v0][v1][v2]hstack=3,setpts=2*PTS,fps=8,split[a][b]"
    coloured = "[a]palettegen=64[p];[b][p]paletteuse=dither=none"
    command += ["-filter_complex", ";".join([*titled, joined, coloured]), args.out]
    subprocess.run(list(map(str, command)), check=True)
