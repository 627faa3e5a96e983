"""`select`: a new table of some of the episodes, with a note of what was left out and why."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_json, hash_path
from demograft.base.outputs import check_folder, output_folder, write_json
from demograft.curation.excerpt import Excerpt
from demograft.curation.listing import LOW, Listing
from demograft.curation.settings import SelectSettings
from demograft.rollouts.success import stored_success
from demograft.trajectories import sidecars
from demograft.trajectories.naming import find_episodes
from demograft.trajectories.reader import Table

FORMAT_VERSION = 1
MOST_LISTED = 100_000  # dropped or trimmed episodes that are noted one by one
IS_HELD_OUT, REPEATS_HELD_OUT = "it is held out", "it repeats an episode that is held out"


def select(
    table: Path | str, *, out: Path | str, scores: Path | str | None = None, **settings: Any
) -> dict[str, Any]:
    """Write the episodes of `table` that pass `settings`, those of `SelectSettings`, to `out`.

    Quality is as in `episodes`. Returns the contents of `_selection.json`: the counts of `episodes`
    and `rows` before and after, and the episodes that were `dropped` and `trimmed`.
    """
    options, out, source = SelectSettings.parse(settings), Path(out), Table(table, "demonstrations")
    if out.exists() and source.path.resolve().is_relative_to(out.resolve()):
        raise DemograftError(f"{out}: is the table that is selected from. Choose another --out.")
    check_folder(out, "demonstrations")
    named = find_episodes(source, options.drop, "drop")
    listing = Listing(source, scores)
    for key in ("successful", "until_success"):
        if getattr(options, key) and np.isnan(stored_success(source)["success"]).all():
            raise DemograftError(
                f"{key}: {source.path} does not say which rows succeed. Load it with the --env of "
                "a task that reports success, or leave this out."
            )
    start, stop = _trimmed(listing, options)
    reasons = _reasons(listing, options, named, start < stop)
    kept = reasons == ""
    if not kept.any():
        causes = "; ".join(f"{n:,} as {why}" for why, n in Counter(reasons).items())
        raise DemograftError(f"{source.path}: no episode is left ({causes}). Ask for less.")
    excerpt = Excerpt(listing.spans, start * kept, stop * kept)
    notes = {"format_version": FORMAT_VERSION, "settings": options.model_dump()}
    notes |= _notes(listing, reasons, excerpt)

    inputs = source.metadata.inputs | ({"scores": hash_path(Path(scores))} if scores else {})
    inputs.setdefault(sidecars.SELECTED_FROM, digest := hash_path(source.path))
    stored = source.metadata.settings | {"select": options.model_dump()}
    about = source.metadata.model_copy(update={"inputs": inputs, "settings": stored})
    held = Excerpt(listing.spans, 0 * start, listing.spans.length * (reasons == IS_HELD_OUT))
    with output_folder(out, "demonstrations") as draft:
        excerpt.write(draft.folder, about)
        if held.stop.any():
            held.write(draft.folder / sidecars.HELD_OUT, about)
        sidecars.write_sidecar(
            draft.folder / sidecars.SCORES,
            "scores",
            excerpt.keys() | {"confidence": listing.confidence[excerpt.kept()]},
            inputs={"selection": hash_json([digest, about.model_dump()])},
            given=listing.given,
        )
        write_json(draft.folder / sidecars.SELECTION, notes)
    return notes


def _trimmed(listing: Listing, options: SelectSettings) -> tuple[np.ndarray, np.ndarray]:
    """Each episode's first step, and the step after its last. Its first success always stays."""
    spans, success = listing.spans, listing.success_step
    start, stop = np.zeros(len(spans), int), spans.length
    if options.trim_idle:
        busy = ~listing.assessment.activity.idle
        busy[(spans.first + success)[success >= 0]] = True
        start, stop = spans.first_step(busy).clip(0), spans.last_step(busy) + 1
    if options.until_success:
        stop = np.where(success >= 0, success + 1, stop)
    return start, stop


def _reasons(
    listing: Listing, options: SelectSettings, named: np.ndarray, has_rows: np.ndarray
) -> np.ndarray:
    """Why each episode is dropped, by the first filter that it fails, or "" if it is kept."""
    spans, quality = listing.spans, listing.quality
    reasons = np.full(len(spans), "", object)

    def drop(chosen: np.ndarray, reason: str) -> None:
        reasons[chosen & (reasons == "")] = reason

    drop(np.isin(np.arange(len(spans)), named), "it was named in drop")
    drop(~has_rows, "it is idle throughout")
    if options.held_out:
        held, original = _held_out(listing, options), listing.assessment.duplicate_of
        drop(held, IS_HELD_OUT)
        drop((original >= 0) & held[original], REPEATS_HELD_OUT)
    if options.successful:
        drop(listing.success_step < 0, "it does not succeed at any step")
    if options.min_quality is not None:
        drop(quality < options.min_quality, f"its quality is below {options.min_quality:g}")
    if options.best is not None:
        ranked = np.argsort(np.where(reasons == "", -quality, np.inf), kind="stable")
        drop(np.argsort(ranked) >= options.best, f"it is not among the best {options.best:,}")
    return reasons


def _held_out(listing: Listing, options: SelectSettings) -> np.ndarray:
    """A random share of the sound episodes. No filter changes the draw, so selections compare."""
    sound = np.flatnonzero((listing.quality >= LOW) & (listing.assessment.duplicate_of < 0))
    if len(sound) < 2:
        raise DemograftError(
            f"held_out: needs two distinct episodes with a quality of {LOW} or more, and "
            f"{listing.table.path} has {len(sound)}. Leave it out."
        )
    count = np.clip(round(options.held_out * len(sound)), 1, len(sound) - 1)
    drawn = np.random.default_rng(options.seed).choice(sound, count, replace=False)
    return np.isin(np.arange(len(listing.spans)), drawn)


def _notes(listing: Listing, reasons: np.ndarray, excerpt: Excerpt) -> dict[str, Any]:
    (spans, start, stop), kept = excerpt, reasons == ""
    dropped = [
        {
            "episode_id": int(spans.ids[place]),
            "reason": reasons[place],
            "quality": float(listing.quality[place]),
            "faults": listing.reasons(place),
        }
        for place in map(int, np.flatnonzero(~kept)[:MOST_LISTED])
    ]
    trimmed = [
        {
            "episode_id": int(spans.ids[place]),
            "rows_before": int(start[place]),
            "rows_after": int(spans.length[place] - stop[place]),
        }
        for place in np.flatnonzero(kept & (stop - start < spans.length))[:MOST_LISTED]
    ]
    return {
        "episodes": len(spans),
        "kept_episodes": int(kept.sum()),
        "rows": listing.table.rows,
        "kept_rows": int((stop - start).sum()),
        "reasons": dict(Counter(reasons[~kept])),
        "dropped": dropped,
        "trimmed": trimmed,
    }
