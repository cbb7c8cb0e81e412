"""The main loops' share of this machine's GEMM rate and memory bandwidth."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.linalg.lapack import spotrf

from closs import _core
from closs._kernels.blocks import KernelSpec
from closs._kernels.factor import PivotedCholesky
from closs._system.threads import thread_count, thread_team

from ..harness import print_header, print_row, timed


def table() -> None:
    rng, threads = np.random.default_rng(0), thread_count(None)
    X = rng.random((60_000, 784))
    squares = {dtype: X[:784].repeat(3, 0).repeat(3, 1).astype(dtype) for dtype in (np.float64, np.float32)}
    gemm = {dtype: 2 * len(A) ** 3 / timed(lambda A=A: A @ A)[0] / 1e9 for dtype, A in squares.items()}
    with ThreadPoolExecutor(threads) as pool:
        bandwidth = X.nbytes / timed(lambda: list(pool.map(np.max, np.array_split(X, threads))))[0] / 1e9
    print(f"\nGEMM: {gemm[np.float64]:.0f} GFLOP/s in float64, {gemm[np.float32]:.0f} in float32.")
    print(f"Reads: {bandwidth:.0f} GB/s.")
    print_header("Main loops", ["loop", "rate", "share of the machine's"])

    def show(name: str, amount: float, call: Callable[[], object], peak: float, unit: str = "GFLOP/s") -> None:
        rate = amount / timed(call)[0] / 1e9
        print_row(name, f"{rate:.0f} {unit}", f"{rate / peak:.0%}")

    matrices = {order: np.eye(order, dtype=np.float32) + np.float32(1 / order) for order in (584, 4000)}
    for order, A in matrices.items():
        show(f"LAPACK's float32 Cholesky, order {order}", order**3 / 3, lambda A=A: spotrf(A.T), gemm[np.float32])
    with thread_team(None) as team:
        for order, A in matrices.items():
            factor, arguments = _core.Cholesky(team).factor, (A[None], 2, np.ones(order), 0, True, True)
            show(f"ours, order {order}", order**3 / 3, lambda f=factor, a=arguments: f(*a), gemm[np.float32])
        matrix, W = _core.Matrix(X), np.zeros((10, 785))
        rows = _core.Rows(
            _core.Design(matrix, team, 10, None, 1), np.arange(60_000) % 10, np.ones(60_000), "crammer_singer", 1
        )
        show("scores and loss, 60,000 x 784, 10 classes", X.nbytes, lambda: rows.measure(W, 1), bandwidth, "GB/s")
        kernel, chosen = _core.Kernel("rbf", 0.01, 0, 0, np.zeros(784)), np.arange(4000)
        cache = np.empty((4000, 4000), np.float32)
        values = (team, matrix, chosen, matrix, chosen.copy(), cache, None, True)
        show("float32 RBF values, 784 features", 2 * 784 * cache.size, lambda: kernel.values(*values), gemm[np.float32])
        narrow, every = _core.Matrix(X[:8000, :16].copy()), np.arange(8000)
        coefficients = rng.normal(size=(4000, 26)) * (rng.random((4000, 26)) < 3 / 26)  # as in a cold fit
        for dtype in gemm:
            scores = (team, narrow, chosen, coefficients, narrow, every, np.zeros((26, 8000)), dtype is np.float32)
            show(
                f"{np.dtype(dtype)} RBF scores, 16 features, 3 of 26 classes a row (exp not counted)",
                2 * (16 + 3) * 4000 * 8000,
                functools.partial(_core.Kernel("rbf", 0.5, 0, 0, np.full(16, 0.5)).add_scores, *scores),
                gemm[dtype],
            )
        blocks = KernelSpec("rbf", 0.5, 0, 0).between(narrow.source, narrow.source, team)
        show(
            "pivoted Cholesky factor, 8,000 x 1,000 (values not counted)",
            8000 * 1000**2,
            lambda: PivotedCholesky(blocks, every, np.ones(8000), 0).extend(1000),
            gemm[np.float64],
        )
        cache = np.tile(cache, 4)
        product = (team, cache, chosen, np.ones((4000, 10)), np.zeros((10, 16_000)))
        show(
            "product with the kernel cache, 10 classes",
            cache.nbytes,
            lambda: _core.add_cached_scores(*product),
            bandwidth,
            "GB/s",
        )
