import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from closs import KernelMCL, LinearMCL, _core
from closs._system import threads
from support import blobs, run_python


@pytest.mark.parametrize("level", [level for level in _core.SIMD_LEVELS if level != _core.SIMD_LEVEL])
def test_other_simd_levels_pass_the_same_tests(level):
    env, tests = {**os.environ, "CLOSS_SIMD": level}, Path(__file__).parents[1]
    assert run_python("from closs import _core; print(_core.SIMD_LEVEL)", env).strip() == level
    chosen = ["core/test_losses.py", "core/test_sums.py", "estimators/test_linear.py::test_iris_objectives"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-x", *chosen], cwd=tests, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_an_unknown_simd_level_is_refused():
    code = "try:\n    import closs\nexcept ImportError as error:\n    print(error)"
    assert "CLOSS_SIMD" in run_python(code, {**os.environ, "CLOSS_SIMD": "mmx"})


@pytest.mark.parametrize(
    "model", [LinearMCL(), LinearMCL(temperature=0), LinearMCL(solver="newton-cg"), KernelMCL(0.3)]
)
def test_the_thread_count_changes_no_bit(model):
    X, y = blobs(2500, 30, 6)
    first, *others = (model.set_params(n_threads=n).fit(X, y).margin_vectors(X) for n in (1, 2, 5))
    for scores in others:
        np.testing.assert_array_equal(scores, first)


def test_omp_num_threads_is_respected(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (threads.thread_count(None), threads.thread_count(3)) == (1, 3)
