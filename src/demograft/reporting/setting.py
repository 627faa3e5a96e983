"""What the report says of the task, of what a policy sees, and of the dataset."""

import inspect
import io
import re
import textwrap
from itertools import groupby

import numpy as np
from PIL import Image

from demograft.rendering.view import OWN
from demograft.reporting.episodes import Episodes
from demograft.reporting.results import Experiment
from demograft.reporting.tables import Column
from demograft.trajectories.frames import Frames

A_LINE, MOST_CHARACTERS = 200, 420
STILL_SIZE = 128  # pixels


def description(docstring: str) -> str:
    """Its first paragraph of prose as plain text, with the next if that is only a line. A long one
    is cut at the end of a sentence, and one word, such as the class's name, describes nothing."""
    text = re.sub(r"!?\[([^\]]*)\]\([^)]*\)", r"\1", inspect.cleandoc(docstring))
    sections = re.split(r"(?m)^(?:#+ .*|.+\n[-=]{3,}|[A-Z]\w+(?: \w+){0,2}:)$", text)
    paragraphs = re.split(r"\n\s*\n", next((k for k in sections if k.strip()), "").strip())
    first = " ".join(" ".join(paragraphs[: 1 + (len(paragraphs[0]) < A_LINE)]).split())
    if len(first) <= MOST_CHARACTERS:
        return first if " " in first else ""
    whole, stop, _ = first[:MOST_CHARACTERS].rpartition(". ")
    return whole + "." if stop else textwrap.shorten(first, MOST_CHARACTERS, placeholder=" …")


def sight(experiment: Experiment, frames: Frames | None) -> tuple[str, dict[str, bytes]]:
    """What its policy sees, in words, and as a PNG from each of its cameras in `frames`."""
    cameras, columns = (experiment.settings.get(key) for key in ("cameras", "state"))
    if not cameras and columns is None:
        return "the whole observation", {}
    parts, stills = [], {}
    for name in cameras or ():
        parts.append("the environment's own picture" if name == OWN else f"the camera {name}")
        if frames and frames.clips.get(name):
            row = frames.clips[name][0].row
            image = Image.fromarray(frames.read(name, row, row + 1)[0])
            parts[-1] += f" ({image.width} × {image.height} pixels)"
            image.thumbnail((STILL_SIZE, STILL_SIZE))
            image.save(content := io.BytesIO(), "png")
            stills[name] = content.getvalue()
    if columns:
        parts.append(f"column{'s' * (len(columns) > 1)} {_ranges(columns)} of the observation")
    return "only " + " and ".join(parts), stills


def _ranges(numbers: list[int]) -> str:
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{s[0]} to {s[-1]}" if len(s) > 2 else ", ".join(map(str, s)) for s in spans)


def dataset(made: Episodes, by_success: bool) -> list[Column]:
    """A table of the augmentations, with a row for each kind that there is."""
    kinds = {"New scenes": made.is_scene, "Branches": ~made.is_scene}
    kinds = {name: chosen for name, chosen in kinds.items() if chosen.any()}

    def counts(values: np.ndarray) -> list[str]:
        return [f"{values[chosen].sum():,}" for chosen in kinds.values()]

    if not (by_success and made.is_scene.any()):
        return [
            Column("Kind", "", list(kinds)),
            Column("Episodes", "", counts(made.lengths > 0)),
            Column("Rows", "one for each simulator step", counts(made.lengths)),
        ]
    return [
        Column("Kind", "", list(kinds)),
        Column("Kept", "episodes that end in success", counts(made.success)),
        Column("Failed", "the others, which are no demonstrations", counts(~made.success)),
        Column("Rows kept", "one for each step", counts(made.lengths * made.success)),
        Column("Rows in all", "with those of the failed episodes", counts(made.lengths)),
    ]
