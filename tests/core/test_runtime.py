"""The choice of SIMD level."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from closs import _core
from support import run_python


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
