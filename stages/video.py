"""Draw a table's episodes. Arguments: the table, a folder for the video."""

import sys
from pathlib import Path

import demograft
from stages import params, stage, task

with stage():
    table, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    settings = {**task(), **params("video")}
    if table.parent.name == "evaluations":
        settings.pop("state", None)
        table = table / "_variants" if (table / "_variants").is_dir() else table
    try:
        demograft.video(table, out=folder / "video.mp4", **settings)
    except demograft.MissingProgram as error:  # the other stages do without
        name = "video" if table.parts[1] == "evaluations" else "video_rollouts"
        note = f"{error}\nThen run `dvc repro --force --single-item {name}`, and `dvc repro`."
        (folder / "missing.txt").write_text(note + "\n")
        print(note, file=sys.stderr)
