"""Holding NumPy and OpenBLAS to their AVX2 code, so that all x86-64 CPUs with AVX2 round alike.

This covers a simulator's own Python too. It lasts for the process, and its children inherit it.
"""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController, threadpool_limits

KERNELS = "Haswell"  # OpenBLAS's name for those that use AVX2


def limit_numpy() -> None:
    """NumPy chooses only as it is imported. If that is past, workers have to choose as it did.

    So the library's own results come from functions that round alike either way: `float_power`,
    and `exp`, `log` and `tanh` of float32. Where a sort may meet ties, it is stable.
    """
    if platform.machine() == "x86_64":
        wider = "" if "numpy" in sys.modules else "X86_V4 AVX512_ICL AVX512_SPR"
        os.environ.setdefault("NPY_DISABLE_CPU_FEATURES", wider)


def has_avx2() -> bool:
    from numpy._core._multiarray_umath import __cpu_features__ as features

    return bool(features.get("AVX2") and features["FMA3"])


@cache
def limit_blas() -> None:
    """Have each loaded OpenBLAS choose its kernels again, as it did when it was loaded."""
    if has_avx2():
        os.environ["OPENBLAS_CORETYPE"] = KERNELS
        for each in ThreadpoolController().select(internal_api="openblas").lib_controllers:
            if each.architecture != KERNELS and hasattr(each.dynlib, "gotoblas_dynamic_init"):
                each.dynlib.gotoblas_dynamic_quit()
                each.dynlib.gotoblas_dynamic_init()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, since matrix products round differently on other counts."""
    with threadpool_limits(1, "blas"):
        yield


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Likewise for torch's sums, if torch has been imported."""
    with ExitStack() as restoring:
        if torch := sys.modules.get("torch"):
            restoring.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        yield
