"""Short runs have the committed hashes on this CPU, and with its wider instructions taken away."""

import json
import os
import subprocess
import sys

import pytest
from helpers import ROOT

from demograft.base.hashing import releases
from demograft.base.rounding import has_avx2

COMMITTED = json.loads((ROOT / "tests/short_runs.json").read_text())
CHOOSING = ("ATEN_", "MKL_", "NPY_", "NUMBA_", "OMP_", "OPENBLAS_")
NARROW = {
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Nehalem",
    "OMP_NUM_THREADS": "1",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX512VL",
}


@pytest.mark.slow
@pytest.mark.skipif(not has_avx2(), reason="needs an x86-64 CPU with AVX2")
@pytest.mark.parametrize("variables", [{}, NARROW], ids=["widest", "avx2"])
def test_short_runs_have_the_committed_hashes(variables):
    if releases(COMMITTED["packages"]) != COMMITTED["packages"]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the hashes are of other packages")
    plain = {name: each for name, each in os.environ.items() if not name.startswith(CHOOSING)}
    command = [sys.executable, ROOT / "tests/short_runs.py"]
    assert json.loads(subprocess.check_output(command, env=plain | variables)) == COMMITTED
