"""What, beside a commit, decides a result's bytes: the CPU and the packages."""

import os
import platform
from pathlib import Path
from typing import Any

import numpy as np
import torch

from demograft.base.hashing import software

# These choose kernels for NumPy, OpenBLAS, torch and MKL.
KERNEL_VARIABLES = (
    "NPY_DISABLE_CPU_FEATURES", "OPENBLAS_CORETYPE", "ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS",
)  # fmt: skip


def environment() -> dict[str, Any]:
    packages = software("torch", "safetensors", "scipy", "matplotlib")
    cpu = {
        "architecture": platform.machine(),
        "model": _cpu_model(),
        "numpy instructions": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", [])),
        "torch instructions": torch.backends.cpu.get_cpu_capability(),
        **{name: os.environ[name] for name in KERNEL_VARIABLES if name in os.environ},
    }
    return {"format_version": 1, "cpu": cpu, "packages": {"python": platform.python_version(), **packages}}


def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return platform.processor()
    first = info.read_text().split("\n\n")[0].splitlines()
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first)}
    return " ".join(fields[key] for key in ("model name", "cpu family", "model") if key in fields)
