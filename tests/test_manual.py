"""The examples in the manual, the docstrings and examples/ all run."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

import closs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


def run(script, folder):
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_page_examples(page, tmp_path):
    (tmp_path / "page.py").write_text(examples(page), encoding="utf-8")
    run("page.py", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", ["LinearMCL", "KernelMCL", "GentleBoostC", "PathSearchCV", "losses"])
def test_docstrings(name):
    item = getattr(closs, name)
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(item.__doc__, dict(vars(item)), name, None, 0)
    )
    assert result.attempted > 0
    assert result.failed == 0


def test_the_digits_example(tmp_path):
    rows = [line.split() for line in run(ROOT / "examples/digits.py", tmp_path).splitlines()[1:]]
    assert (rows[0][0], rows[-1][0]) == ("1", "0")
    assert all(float(row[1]) > 0.94 and float(row[3]) <= 1e-4 for row in rows)


def test_the_tutorial_script(tmp_path):
    run(ROOT / "examples/choose_temperature.py", tmp_path)
    assert {path.name for path in tmp_path.glob("*.png")} == {
        path.name for path in (ROOT / "docs/images").glob("*.png")
    }
