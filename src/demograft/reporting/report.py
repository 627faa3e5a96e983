"""`report`: a project's plots, metrics and one self-contained HTML page."""

import base64
import csv
import io
from pathlib import Path
from typing import Any

import jinja2

from demograft.base.outputs import output_folder, write_bytes, write_json
from demograft.reporting import plots
from demograft.reporting.levels import Level, demonstrator_levels
from demograft.reporting.results import Results, gather


def report(project: Path | str = ".") -> dict[str, dict[str, Any]]:
    """Write `data/report` from the project's finished stages. Returns each experiment's metrics."""
    results, out = gather(Path(project)), Path(project, "data/report")
    levels = demonstrator_levels(results.demos, results.confidence) if results.demos else []
    images = _draw(results, levels)
    metrics = {each.name: each.metrics() for each in results.experiments}

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("demograft.reporting", ""), autoescape=True
    )
    pages.filters["number"] = lambda value: (
        f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:.1f}"
    )
    encoded = {name: base64.b64encode(image).decode() for name, image in images.items()}
    page = pages.get_template("page.html").render(results=results, levels=levels, images=encoded)

    with output_folder(out / "plots", "plots") as draft:
        for name, image in images.items():
            (draft.folder / f"{name}.png").write_bytes(image)
    write_bytes(out / "index.html", page.encode())
    write_bytes(out / "curves.csv", _curves(results).encode())
    write_json(out / "metrics.json", metrics)
    return metrics


def _draw(results: Results, levels: list[Level]) -> dict[str, bytes]:
    images = {"comparison": plots.comparison(results.env, results.experiments, levels)}
    if any(len(each.curves()[0]) for each in results.experiments):
        images["learning_curves"] = plots.learning_curves(results.env, results.experiments, levels)
    for name, each in (("rollouts", results.rollouts), ("profile", results.profile)):
        if each is not None:
            count, horizon = each.settings["rollouts"], each.settings["horizon"]
            what = "whole episodes" if horizon == "episode" else f"rollouts of {horizon} steps"
            images[name] = plots.branches(each, f"The teacher's {count} {what} from each state")
    if results.demos and results.confidence is not None:
        labels = results.demos.read(["confidence"])["confidence"]
        images["confidence"] = plots.confidence(results.confidence, labels)
    return images


def _curves(results: Results) -> str:
    """For `dvc plots`. An experiment with no curve is its final return, at its last step."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["experiment", "steps", "mean_return", "min_return", "max_return"])
    for each in results.experiments:
        steps, returns = each.curves()
        final = [(each.trainings[0]["simulator_steps"], each.returns)]
        for step, values in zip(steps, returns.T) if len(steps) else final:
            summary = (values.mean(), values.min(), values.max())
            writer.writerow([each.name, step, *(f"{value:.2f}" for value in summary)])
    return text.getvalue()
