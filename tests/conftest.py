import gc
import os
import signal
from importlib.metadata import version

# Idle threads of OpenBLAS and OpenMP would spin, on cores that the other test process needs. Libraries read these once.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("MPLBACKEND", "Agg")

import pytest

from closs._system.blas import serial_blas
from support import ALL, MCL

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs would ignore it


def release(package):
    return tuple(map(int, version(package).split(".")[:2]))


# skl2onnx 1.20 imports a class that scikit-learn 1.10 has removed.
SKL2ONNX_IS_BEHIND = release("scikit-learn") >= (1, 10) and release("skl2onnx") <= (1, 20)
collect_ignore = ["deploying/test_skl2onnx.py"] if SKL2ONNX_IS_BEHIND else []


def pytest_configure(config):
    config.addinivalue_line("markers", "unsanitized: measures or limits memory, which AddressSanitizer holds on to")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would take half a second over the imported libraries


def pytest_runtest_setup(item):
    if item.get_closest_marker("unsanitized") and "ASAN_OPTIONS" in os.environ:
        pytest.skip("AddressSanitizer holds on to memory")


@pytest.fixture
def one_blas_thread():
    """As in a fit, for tests that make a Team themselves. BLAS's own threads would change the last bits."""
    with serial_blas:
        yield


@pytest.fixture(params=MCL)
def mcl(request):
    return MCL[request.param]


@pytest.fixture(params=ALL)
def make(request):
    return ALL[request.param]
