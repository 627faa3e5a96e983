"""`run`: what `dvc repro` does, with independent stages side by side and one shared start-up."""

from collections.abc import Sequence
from pathlib import Path

from demograft.base.errors import DemograftError
from demograft.base.launcher import MISTAKE, Echo
from demograft.base.params_file import read_params
from demograft.base.progress import log
from demograft.project.pipeline import Pipeline


def run(
    project: Path | str = ".",
    *,
    stages: Sequence[str] | str = (),
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    echo: Echo = log.info,
) -> dict[str, bool]:
    """Bring a project up to date, or only these `stages` and what they need.

    `workers` and `scheduler` (a Dask address) change where the work runs and never its bytes.
    `force` also reruns what is cached. `echo` gets the stages' output. The first stage that fails
    ends the others. Returns for each stage whether it ran, which it did not if DVC had it cached.
    """
    read_params(Path(project))
    ran: dict[str, bool] = {}

    def work(name: str) -> bool:
        def show(line: str) -> None:
            if not line.startswith(MISTAKE):  # That one is raised.
                echo(f"{name}: {line}")

        try:
            ran[name] = pipeline.run(name, show)
        except ChildProcessError as error:
            raise DemograftError(f"{name}: {error}. Its output is above.") from error
        return True

    with Pipeline(project, workers=workers, scheduler=scheduler, force=force) as pipeline:
        pipeline.run_all(work, [stages] if isinstance(stages, str) else stages)
    return {name: ran[name] for name in pipeline.stages if name in ran}
