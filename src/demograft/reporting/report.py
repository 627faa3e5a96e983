"""`report`: a project's plots, metrics and one self-contained HTML page."""

import csv
import io
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.outputs import output_folder, write_bytes, write_json
from demograft.learning.value_bias_plot import value_bias
from demograft.reporting import bar_plots, curve_plots, demonstration_plots
from demograft.reporting.branching import comparisons
from demograft.reporting.evaluation_plots import context_maps, of_evaluations
from demograft.reporting.pages import render
from demograft.reporting.results import Results, gather, improvements

MOST_HEADS = 12  # in the figure of entropies


def report(project: Path | str = ".") -> dict[str, dict[str, Any]]:
    """Write `data/report` from the project's finished stages. Returns each experiment's metrics."""
    results, out = gather(Path(project)), Path(project, "data/report")
    images = _draw(results)
    metrics = {each.name: each.metrics() for each in results.experiments}
    chances = improvements([results])
    for name, row in chances.items():
        metrics[name]["improvement_over"] = {other: round(p, 3) for other, p in row.items()}
    added = comparisons(results)
    page = render("report.html", images, results=results, chances=chances, comparisons=added)

    with output_folder(out / "plots", "plots") as draft:
        for name, image in images.items():
            (draft.folder / f"{name}.png").write_bytes(image)
    write_bytes(out / "index.html", page)
    write_bytes(out / "curves.csv", _curves(results).encode())
    write_json(out / "metrics.json", metrics)
    return metrics


def _draw(results: Results) -> dict[str, bytes]:
    experiments = results.experiments
    images = {"comparison": bar_plots.comparison(results)} if results.has_returns else {}
    if any(each.imitation_errors for each in experiments):
        images["imitation"] = bar_plots.imitation(results)
    if results.rates:
        images["success"] = bar_plots.success({results.env: results})
    if results.has_returns and any(len(each.curves()[0]) for each in experiments):
        images["learning_curves"] = curve_plots.returns(results)
        if results.rates:
            images["success_curves"] = curve_plots.success(results)
    if any(each.frontiers for each in experiments):
        images["frontier"] = curve_plots.frontiers(results)
    if len(heads := max((each.heads for each in experiments), key=len)) > 1:
        images["entropy"] = curve_plots.entropies(results, heads[:MOST_HEADS])
    curves = {each.name: [t["curve"] for t in each.trainings] for each in experiments}
    if any("value_true" in point for each in curves.values() for point in chain(*each)):
        images["value_bias"] = value_bias(curves)
    images |= of_evaluations({each.name: each.evaluations for each in experiments})
    if results.contexts:
        images["contexts"] = context_maps(results.contexts)
    images |= {name: demonstration_plots.branches(each) for name, each in results.branches.items()}
    if results.demos and results.confidence is not None:
        labels = results.demos.read(["confidence"])["confidence"]
        images["confidence"] = demonstration_plots.confidence(results.confidence, labels)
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
