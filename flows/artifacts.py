"""A finished pipeline's report, metrics, audit and plots, on the page of the flow's run."""

import base64
import json
from pathlib import Path
from typing import Any

from prefect import get_run_logger
from prefect.artifacts import create_image_artifact, create_markdown_artifact, create_table_artifact

from flows.reports import keep


def show_results(root: Path) -> dict[str, Any]:
    """Returns the metrics."""
    metrics: dict[str, Any] = json.loads((root / "data/report/metrics.json").read_bytes())
    rows = [
        {"experiment": name, **{k: v for k, v in each.items() if k != "improvement_over"}}
        for name, each in metrics.items()
    ]
    create_table_artifact(rows, key="metrics", description="Final results")

    if (audit := root / "data/prepared/demos/_audit.json").exists():
        files = json.loads(audit.read_bytes())["files"]
        findings = [{"file": each["file"], **one} for each in files for one in each["findings"]]
        create_table_artifact(findings, key="audit", description="Audit of the demonstrations")

    for plot in sorted(root.glob("data/report/plots/*.png")):
        image = f"data:image/png;base64,{base64.b64encode(plot.read_bytes()).decode()}"
        create_image_artifact(image, key=plot.stem.replace("_", "-"), description=plot.name)

    address, copy = keep(root / "data/report/index.html")
    text = (
        f"[Open the report]({address})\n\nThe link works on the machine of the run, while "
        f"`python -m flows.serve` or `python -m flows.reports` runs there. The file is `{copy}`."
    )
    create_markdown_artifact(text, key="report", description="The link to the report")
    get_run_logger().info(f"Open the report at {address}")
    return metrics
