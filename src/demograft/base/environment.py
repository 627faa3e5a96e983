"""What, beside a commit, decides a result's bytes: the CPU and the packages."""

import os
import platform
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.hashing import software
from demograft.base.rounding import has_avx2

KERNEL_VARIABLES = ("ATEN_CPU_CAPABILITY", "MKL_ENABLE_INSTRUCTIONS")  # These choose torch's code.
# The names in /proc/cpuinfo that tell a CPU's model: on x86, on Arm, on POWER and on RISC-V.
MODEL_FIELDS = (
    "model name", "cpu family", "model", "CPU implementer", "CPU part", "CPU variant", "cpu",
    "uarch",
)  # fmt: skip


def environment(*packages: str) -> dict[str, Any]:
    """This machine's CPU, the packages that simulate, and any further `packages`."""
    cpu = {
        "architecture": platform.machine(),
        "model": _cpu_model(),
        "instructions": " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", [])),
        "avx2": has_avx2(),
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
    if (info := Path("/proc/cpuinfo")).exists():
        return model_in(info.read_text())
    if sys.platform == "darwin":  # where Python's own answer is only "arm"
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return platform.processor()


def model_in(cpuinfo: str) -> str:
    """Name the kinds of core that the text of /proc/cpuinfo lists. An Arm chip may have two."""
    kinds = set()
    for core in cpuinfo.split("\n\n"):
        pairs = (line.partition(":") for line in core.splitlines())
        fields = {key.strip(): value.strip() for key, _, value in pairs}
        kinds.add(" ".join(fields[key] for key in MODEL_FIELDS if key in fields))
    return ", ".join(sorted(kinds - {""}))
