"""`export-policy`: choosing the exporter, whose library is an optional dependency."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from demograft.base.errors import DemograftError, MissingProgram
from demograft.base.outputs import output_file
from demograft.policies.file import load_policy

EXPORTERS = {"onnx": ("onnx_policy", "onnx"), "sb3": ("sb3", "stable_baselines3")}


def export_policy(policy: Path | str, *, format: str, out: Path | str) -> None:
    """Write `policy` as an ONNX graph ("onnx") or as a Stable-Baselines3 zip ("sb3").

    Either takes raw observations, and gives the actions that `predict` does.
    """
    if format not in EXPORTERS:
        raise DemograftError(f"format: {format!r} is unknown. Choose from {', '.join(EXPORTERS)}.")
    module, library = EXPORTERS[format]
    if find_spec(library) is None:
        raise MissingProgram(
            f"format: {format} needs a library that is not installed. Run `pip install "
            f"{library.replace('_', '-')}`."
        )
    loaded = load_policy(policy)
    with output_file(Path(out)) as temporary:
        import_module(f"{__package__}.{module}").write(loaded, temporary, policy)
