"""Whole fits at the fastest SIMD level, against the level below it."""

import contextlib
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np

from closs import KernelMCL, LinearMCL, _core

from ...datasets import load
from ..harness import geometric_mean, print_header, print_row

# The data set, the estimator and its parameters.
FITS = {
    "satimage": ("satimage", LinearMCL, {}),
    "letter": ("letter", LinearMCL, {}),
    "letter-cold": ("letter", LinearMCL, {"temperature": 0}),
    "dna-cold": ("dna", LinearMCL, {"temperature": 0}),
    "optdigits": ("optdigits", LinearMCL, {}),
    "shuttle-cold": ("shuttle", LinearMCL, {"temperature": 0}),
    "connect4": ("connect4", LinearMCL, {}),
    "usps": ("usps", LinearMCL, {}),
    "usps-lasso": ("usps", LinearMCL, {"C": 0.3, "l1_ratio": 1}),
    "clinc150_minilm": ("clinc150_minilm", LinearMCL, {}),
    "news20": ("news20", LinearMCL, {}),
    "banking77-cold": ("banking77", LinearMCL, {"temperature": 0}),
    "satimage-kernel": ("satimage", KernelMCL, {"C": 10, "temperature": 0.1}),
    "satimage-laplacian": ("satimage", KernelMCL, {"C": 10, "temperature": 0.1, "kernel": "laplacian"}),
    "pendigits-kernel": ("pendigits", KernelMCL, {"C": 10}),
    "usps-kernel": ("usps", KernelMCL, {"C": 10, "temperature": 0.1}),
    "letter-kernel": ("letter", KernelMCL, {"C": 10, "temperature": 0}),
    "letter-landmarks": ("letter", KernelMCL, {"C": 10, "n_components": 300}),
}
ROUNDS, ROUND_SECONDS = 15, 2.0  # the levels take turns, up to this often within about this time


def _seconds(name: str) -> float:
    data, estimator, parameters = FITS[name]
    X, y, *_ = load(data)
    started = time.thread_time()
    estimator(n_threads=1, **parameters).fit(X, y)
    return time.thread_time() - started


def fits(names: list[str]) -> None:
    """The processor time of one thread. The level is chosen at import, so each has a process of its own."""
    levels, pools, ratios = _core.SIMD_LEVELS[-2:], [], []
    print_header("SIMD levels", ["fit", *(f"{level} (s)" for level in levels), "ratio"])
    with contextlib.ExitStack() as stack:
        for level in levels:
            with mock.patch.dict(os.environ, CLOSS_SIMD=level):
                pools.append(stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))))
                pools[-1].submit(int).result()  # starts the process
        for name in names:
            rounds: list[list[float]] = []
            while len(rounds) < 2 or (len(rounds) < ROUNDS and np.sum(rounds) < ROUND_SECONDS):
                rounds.append([pool.submit(_seconds, name).result() for pool in pools])
            seconds = np.min(rounds, axis=0)
            ratios.append(seconds[0] / seconds[-1])
            print_row(name, *seconds, f"{ratios[-1]:.2f}")
    print_row("geometric mean, least", "", "", f"{geometric_mean(ratios):.2f}, {min(ratios):.2f}")
