"""`report`: a project's plots, metrics and one self-contained HTML page."""

import csv
import io
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError, reading
from demograft.base.outputs import output_folder, write_bytes, write_json
from demograft.base.params_file import read_params
from demograft.base.progress import log
from demograft.base.scene_maps import Scenes, scene_maps
from demograft.learning.value_bias_plot import value_bias
from demograft.reporting import animations, demonstration_plots, result_plots, setting, tables
from demograft.reporting.episodes import Episodes, scenes_of
from demograft.reporting.evaluation_plots import context_maps, of_evaluations
from demograft.reporting.gathering import gather, read_result
from demograft.reporting.pages import render
from demograft.reporting.results import Results, improvements
from demograft.reporting.verdict import Question, branches, question, verdict, without_branches
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task
from demograft.trajectories.frames import Frames, open_frames
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import AUDIT, EPISODES, STARTS, read_sidecar

MOST_HEADS = 12  # in the figure of entropies


def report(project: Path | str = ".") -> dict[str, dict[str, Any]]:
    """Write `data/report` from the project's finished stages. Returns each experiment's metrics."""
    results, params, data = gather(Path(project)), read_params(Path(project)), Path(project, "data")
    stages, seed, out = params["stages"], params["seeds"][0], data / "report"
    asked, images, chances = question(results), _draw(results), improvements([results])
    metrics = {each.name: each.metrics() for each in results.experiments}
    for name, row in chances.items():
        metrics[name]["improvement_over"] = {other: round(p, 3) for other, p in row.items()}

    demos = Episodes(data / "prepared/demos") if results.demos and results.demos.count else None
    made = Episodes(data / "prepared/augmentations") if stages["augment"] else None
    images |= _scenes(results, asked, demos, made)
    frames = open_frames(
        data / "prepared" / ("rendered_demos" if stages.get("render") else "demos")
    )
    shown = _opening(results, asked, _task(params, Path(project)), demos, made, frames)
    shown["uncontrolled"] = [
        each.name
        for each in results.experiments
        if branches(each) and not without_branches(each, results)
    ]
    summaries = {name: data / f"evaluations/{name}-{seed}" / EPISODES for name in metrics}
    if contexts := {name: rows for name, path in summaries.items() if (rows := _contexts(path))}:
        images["contexts"] = context_maps(contexts)
    if stages["load"]:
        shown["audit"] = read_result(data / "prepared/demos" / AUDIT)
    titles = {name: f"{name}, seed {seed}" for name in metrics}
    if made and results.teacher:
        titles["_rollouts"] = "A demonstration state, and its rollouts"
        shown["dataset"] = setting.dataset(made, bool(results.rates))
        # A teacher stops long before its limit of steps, and the page says what each of them took.
        shown["teachers_control"] = without_branches(results.teacher, results, "steps")
        for name, folder in {"rollouts": "augmentations", "profile": "profile"}.items():
            starts = read_sidecar(data / "prepared" / folder / STARTS, "starts")
            shown[name] = Table(data / "prepared" / folder).metadata.settings
            if len(starts["row"]):
                images[name] = demonstration_plots.branches(starts, shown[name])
    if stages.get("video"):
        shown["videos"] = {t: _video(data / "evaluations/_videos" / k) for k, t in titles.items()}
    page = render("report.html", images, results=results, chances=chances, tables=tables, **shown)

    with output_folder(out / "plots", "plots") as draft:
        for name, image in images.items():
            (draft.folder / f"{name}.png").write_bytes(image)
    write_bytes(out / "index.html", page)
    write_bytes(out / "curves.csv", _curves(results).encode())
    write_json(out / "metrics.json", metrics)
    return metrics


def _task(params: dict[str, Any], project: Path) -> Task | None:
    """The results can be shown without it, as in a clone that lacks the simulator."""
    with suppress(DemograftError):
        named = params.get("env", ""), params.get("env_args")
        return make_task(*named, home=project, success=params.get("success"))
    return None


def _opening(
    results: Results,
    asked: Question,
    task: Task | None,
    demos: Episodes | None,
    made: Episodes | None,
    frames: Frames | None,
) -> dict[str, Any]:
    groups = [animations.of_demonstrations(demos)] if demos else []
    groups += [animations.of_augmentations(made)] if made else []
    groups += [animations.of_policy(results, asked)] if asked.subject.folders else []
    # The study's own first camera is the likeliest to have a clear view.
    cameras = frames.view["cameras"][:1] if frames and frames.view else []
    drawn, notes = animations.animate(groups, task, cameras, bool(results.rates))
    sees, stills = setting.sight(asked.subject, frames)
    log.info("%s: %s.", *(sentence := verdict(results, asked)))
    return {
        "description": setting.description(task.description if task else ""),
        "sees": sees,
        "stills": stills,
        "asked": asked,
        "verdict": sentence,
        "animations": drawn,
        "animation_notes": notes,
    }


def _scenes(
    results: Results, asked: Question, demos: Episodes | None, made: Episodes | None
) -> dict[str, bytes]:
    """Maps of the teacher's scenes, and of the evaluations of the subject and its control."""
    by_success, maps = bool(results.rates), dict[str, Scenes]()
    if made and made.is_scene.any():
        noise = ", with noise" if made.table.metadata.settings["noise"] else ""
        maps[f"The teacher's scenes{noise}"] = scenes_of([made], by_success, made.is_scene)
    for each in (asked.subject, asked.control if by_success else None):
        if each and each.folders:
            title = f"The evaluation of {asked.who if each is asked.subject else each.name}"
            maps[title] = scenes_of([*each.episodes.values()], by_success)
    if not maps:
        return {}
    task = (made or next(iter(asked.subject.episodes.values()))).table.task
    drawn = scene_maps(maps, demos.observations if demos else None, task, by_success)
    return {f"scenes_{place}": image for place, image in enumerate(drawn, 1)}


def _contexts(path: Path) -> dict[str, np.ndarray]:
    wanted = ("context", "variant_set", "variant")
    rows = read_sidecar(path, "episode summaries", wanted) if path.exists() else {}
    return rows if "context" in rows else {}


def _video(folder: Path) -> bytes | str:
    """An MP4, or why there is none."""
    if (folder / "video.mp4").exists():
        return (folder / "video.mp4").read_bytes()
    with reading(folder / "missing.txt", "text"):
        return (folder / "missing.txt").read_text("utf-8")


def _draw(results: Results) -> dict[str, bytes]:
    experiments, images = results.experiments, {}
    if results.measure == "return":
        images["comparison"] = result_plots.side_by_side({"Final return": results})
    if results.has_returns and any(len(each.curves()[0]) for each in results.learners):
        if results.rates:
            images["success_curves"] = result_plots.success_curves(results)
        if results.returns_tell_more:
            images["learning_curves"] = result_plots.return_curves(results)
    if any(each.frontiers for each in results.learners):
        images["frontier"] = result_plots.frontiers(results)
    if len(heads := max((each.heads for each in experiments), key=len)) > 1:
        images["entropy"] = result_plots.entropies(results, heads[:MOST_HEADS])
    curves = {each.name: [t["curve"] for t in each.trainings] for each in experiments}
    if any("value_true" in point for each in curves.values() for point in chain(*each)):
        images["value_bias"] = value_bias(curves)
    images |= of_evaluations({each.name: each.evaluations for each in experiments})
    if (demos := results.demos) and demos.confidence is not None:
        labels = demos.rows["confidence"]
        images["confidence"] = demonstration_plots.confidence(demos.confidence, labels)
    return images


def _curves(results: Results) -> str:
    """For `dvc plots`. An experiment with no curve has its final results, at its last step."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    returns = ["mean_return", "min_return", "max_return"]
    writer.writerow(["experiment", "steps", *results.rates, *returns])
    for each in results.experiments if results.has_returns else ():
        steps, values = each.curves()
        rates = [each.curves(key)[1] for key in results.rates]
        if not len(steps):
            steps, values = np.array([each.trainings[0]["simulator_steps"]]), each.returns[:, None]
            rates = [each.success[key][:, None] for key in results.rates]
        for point, (step, seeds) in enumerate(zip(steps, values.T)):
            shares = [f"{rate[:, point].mean():.4f}" for rate in rates]
            summary = [f"{value:.2f}" for value in (seeds.mean(), seeds.min(), seeds.max())]
            writer.writerow([each.name, step, *shares, *summary])
    return text.getvalue()
