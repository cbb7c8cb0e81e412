"""The choice of SIMD level, and what the extension checks of all its arguments."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from closs import LinearMCL, _core
from support import blobs, run_python


@pytest.mark.parametrize("level", [level for level in _core.SIMD_LEVELS if level != _core.SIMD_LEVEL])
def test_other_simd_levels_pass_the_same_tests(level):
    env, tests = {**os.environ, "CLOSS_SIMD": level}, Path(__file__).parents[1]
    chosen = [f"core/test_{name}.py" for name in ("losses", "sums", "factor", "levels")]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-x", *chosen], cwd=tests, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_an_unknown_simd_level_is_refused():
    code = "try:\n    import closs\nexcept ImportError as error:\n    print(error)"
    assert "CLOSS_SIMD" in run_python(code, {**os.environ, "CLOSS_SIMD": "mmx"})


def test_no_typed_argument_takes_none_unchecked():
    """Cython lets None through for an extension type or a memory view, unless the argument is declared `not None`."""
    typed = re.compile(r"([A-Z]\w+ |.*\] ?|tuple |list |dict )\w+")
    arguments = [
        (path.name, name, argument.strip())
        for path in (Path(__file__).parents[2] / "closs_core").rglob("*.pxi")
        for name, signature in re.findall(r"(?m)^ *def (\w+)\(((?:[^()]|\([^()]*\))*)\)", path.read_text())
        for argument in re.split(r",(?![^\[]*\])", signature)
    ]
    assert any(argument == "Team team not None" for *_, argument in arguments)
    assert [entry for entry in arguments if typed.fullmatch(entry[2])] == []
    with pytest.raises(TypeError, match="team"):
        _core.loss_formula(None, "probabilities", "crammer_singer", np.zeros((1, 2)), None, 1, 1)


@pytest.mark.parametrize("solver", ["newton-cholesky", "dual"])
def test_a_fit_leaves_subnormal_numbers_working(solver):
    """float32 products switch them off for their own thread."""
    LinearMCL(solver=solver, n_threads=1).fit(*blobs(500, 30))
    smallest = np.finfo(float).smallest_subnormal
    assert (smallest + smallest).view(np.int64) == 2
