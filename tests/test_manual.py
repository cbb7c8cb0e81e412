"""The examples in the manual, the docstrings and examples/ all run."""

import doctest
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import closs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a script in an empty folder, and gives its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script"])

    def output_of(script):
        runpy.run_path(str(script), run_name="__main__")
        return capsys.readouterr().out

    yield output_of
    plt.close("all")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_page_examples(page, run, tmp_path):
    (tmp_path / "page.py").write_text(examples(page), encoding="utf-8")
    run("page.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("name", ["LinearMCL", "KernelMCL", "GentleBoostC", "PathSearchCV", "losses"])
def test_docstrings(name):
    item = getattr(closs, name)
    result = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(item.__doc__, dict(vars(item)), name, None, 0)
    )
    assert result.attempted > 0
    assert result.failed == 0


def test_the_digits_example(run):
    rows = [line.split() for line in run(ROOT / "examples/digits.py").splitlines()[1:]]
    assert (rows[0][0], rows[-1][0]) == ("1", "0")
    assert all(float(row[1]) > 0.94 and float(row[3]) <= 1e-4 for row in rows)


def test_the_tutorial_script(run, tmp_path):
    run(ROOT / "examples/choose_temperature.py")
    assert {path.name for path in tmp_path.glob("*.png")} == {
        path.name for path in (ROOT / "docs/images").glob("*.png")
    }
