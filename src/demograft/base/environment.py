"""What, beside a commit, decides a result's bytes: the CPU and the packages."""

import os
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.hashing import software

# These choose the kernels of NumPy, OpenBLAS, torch and MKL.
KERNEL_VARIABLES = (
    "NPY_DISABLE_CPU_FEATURES",
    "OPENBLAS_CORETYPE",
    "ATEN_CPU_CAPABILITY",
    "MKL_ENABLE_INSTRUCTIONS",
)


def environment(*packages: str) -> dict[str, Any]:
    """This machine's CPU, the packages that simulate, and any further `packages`."""
    cpu = {
        "architecture": platform.machine(),
        "model": _cpu_model(),
        "instructions": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", [])),
        **{name: os.environ[name] for name in KERNEL_VARIABLES if name in os.environ},
    }
    return {"format_version": 1, "cpu": cpu, "packages": software(*packages)}


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """Each name whose value differs between two environments, with both values."""
    found = {}
    for section, prefix in (("cpu", "CPU "), ("packages", "")):
        for name in sorted(first[section].keys() | second[section].keys()):
            values = first[section].get(name, "unset"), second[section].get(name, "unset")
            if values[0] != values[1]:
                found[prefix + name] = values
    return found


def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return platform.processor()
    first = info.read_text().split("\n\n")[0].splitlines()
    fields = {
        key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first)
    }
    return " ".join(fields[key] for key in ("model name", "cpu family", "model") if key in fields)
