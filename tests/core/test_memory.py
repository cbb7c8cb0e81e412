import sys
from types import SimpleNamespace

import pytest

from closs import KernelMCL, LinearMCL, regularization_path
from closs._paths.path import Path
from closs._system import memory
from support import blobs, run_python

LAYOUTS = {
    2: ("0::/batch/job/step\n", "", "memory.max", "max", "anon {}\nfile 999999\nshmem 10\n"),
    1: (
        "5:cpu,cpuacct:/\n4:memory:/batch/job/step\n",
        "memory",
        "memory.limit_in_bytes",
        2**63 - 4096,
        "rss 1\ntotal_cache 999999\ntotal_rss {}\ntotal_shmem 10\n",
    ),
}


@pytest.mark.parametrize("version", LAYOUTS)
@pytest.mark.parametrize(
    ("groups", "free"),
    [
        ({"batch/job/step": (None, 100), "batch/job": (5000, 990), "batch": (None, 2000)}, 4000),
        ({"batch/job/step": (5000, 100), "batch/job": (None, 100), "batch": (9000, 8000)}, 990),
        ({"": (3000, 90)}, 2900),  # a container that sees its own group as the root
        ({"batch/job/step": (None, 100), "other": (10, 0)}, 10**9),
    ],
)
def test_the_tightest_control_group_counts(tmp_path, monkeypatch, version, groups, free):
    own, controller, limit_file, unlimited, stat = LAYOUTS[version]
    (tmp_path / "own").write_text(own)
    for name, (limit, used) in groups.items():
        folder = tmp_path / controller / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / limit_file).write_text(f"{limit or unlimited}\n")
        (folder / "memory.stat").write_text(stat.format(used))
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9, total=10**10))
    assert memory.free_memory() == free


def test_a_budget_gives_one_answer(monkeypatch):
    readings = iter([2e9, 1e8])
    monkeypatch.setattr(memory, "free_memory", lambda: next(readings))
    budget = memory.Budget()
    assert [budget.fits(1e9), budget.fits(1e9), budget.fits(3e9)] == [True, True, False]
    with pytest.raises(memory.TooLargeError, match=r"A fit needs 1\.00 GB of memory, but only 0\.10 GB"):
        memory.require(1e9, "A fit", "")


@pytest.mark.parametrize(
    "model",
    [LinearMCL(), LinearMCL(solver="newton-cholesky"), LinearMCL(l1_ratio=1), KernelMCL(), KernelMCL(n_components=9)],
)
def test_a_path_keeps_its_solver_when_memory_runs_short(model, monkeypatch):
    def path():
        return regularization_path(model, *blobs(90), [0.1, 1, 10])

    monkeypatch.setattr(memory, "ALWAYS_AVAILABLE", 0)
    expected, solve = path(), Path.solve

    def solve_and_use_up_memory(*arguments):
        point = solve(*arguments)
        monkeypatch.setattr(memory, "free_memory", lambda: 0)
        return point

    monkeypatch.setattr(Path, "solve", solve_and_use_up_memory)
    for found, roomy in zip(path(), expected, strict=True):
        assert (found.report_.solver, found.report_.objective) == (roomy.report_.solver, roomy.report_.objective)


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_all_that_is_called_free_under_an_address_limit_can_be_had():
    output = run_python("""
        import resource, numpy as np, psutil
        from closs import LinearMCL
        from closs._system import memory
        X, y = np.random.default_rng(0).normal(size=(2000, 100)), np.arange(2000) % 100
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, -1))
        free = memory.free_memory()
        held = np.empty(int(free - memory.ALWAYS_AVAILABLE), np.uint8)
        print(4e8 < free < 1e9, LinearMCL(0.01, n_threads=2).fit(X, y).report_.status)
    """)
    assert output.split() == ["True", "converged"]
