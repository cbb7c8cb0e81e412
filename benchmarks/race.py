"""Races closs against its peers, and prints Markdown tables: python -m benchmarks.race [RACE ...]"""

import argparse
from collections.abc import Callable


def _races(chosen: list[str] | None, limit: float) -> dict[str, list[Callable[[], None]]]:
    # Here, so that asv's discovery does not import them.
    from .datasets import DENSE, KERNEL, SPARSE, SPARSE_MODEL_CS, TUNED_C
    from .races import boosting, cells, deploying, kernel, large, linear, paths, prediction, solvers, tables, tuned
    from .races.lasso import sparsity
    from .races.machine import levels, rates, threads

    def sets(usual: list[str]) -> list[str]:
        return chosen or usual

    return {
        "svm": [lambda: linear.svm(sets(DENSE), limit)],
        "logistic": [lambda: linear.logistic(sets(DENSE), limit)],
        "fashion": [lambda: linear.svm(["fashion"], limit)],
        "sparse": [lambda: linear.svm(sets(SPARSE), limit)],
        "tuned-C": [lambda: linear.tuned_C(sets(list(TUNED_C)), limit)],
        "solvers": [lambda: solvers.table(sets(solvers.SETS))],
        "hashed": [lambda: linear.empty_columns(sets(SPARSE))],
        "wide": [linear.wide],
        "classes": [lambda: linear.many_classes(limit)],
        "losses": [lambda: linear.losses(sets(DENSE))],
        "lasso": [lambda: sparsity.lasso(sets(list(SPARSE_MODEL_CS)), limit)],
        "lasso-saga": [lambda: sparsity.saga(sets(list(SPARSE_MODEL_CS)), limit)],
        "lasso-ridge": [lambda: sparsity.against_ridge(sets(list(SPARSE_MODEL_CS)))],
        "group-lasso": [lambda: sparsity.groups(sets(list(SPARSE_MODEL_CS)), limit)],
        "group-lasso-cyanure": [lambda: sparsity.groups_by_cyanure(sets(list(SPARSE_MODEL_CS)), limit)],
        "model-size": [lambda: sparsity.model_sizes(sets(["news20"])[0])],
        "kernel": [lambda: kernel.speed(sets(KERNEL))],
        "kernel-range": [lambda: kernel.search_range(sets(kernel.RANGE_SETS), "rbf")],
        "laplacian": [lambda: kernel.search_range(sets(["satimage", "kropt", "wine_quality", "adult"]), "laplacian")],
        "landmarks": [lambda: kernel.landmarks(sets(list(kernel.LANDMARK_FITS)))],
        "intelex": [lambda: kernel.intelex(sets(KERNEL))],
        "kernel-solvers": [lambda: kernel.solvers(sets(kernel.SOLVER_SETS))],
        "predict": [lambda: prediction.kernel(sets(KERNEL)), lambda: prediction.linear(sets(DENSE[:3]))],
        "paths": [lambda: paths.against_cold_fits(sets(DENSE), sets(KERNEL[:3]))],
        "search": [lambda: paths.searches(sets(["satimage", "dna", "optdigits", "pendigits"]), limit)],
        "tuned-kernel": [lambda: tuned.kernel(sets(tuned.TUNED_KERNEL), limit)],
        "tuned-linear": [lambda: tuned.linear(sets(tuned.TUNED_LINEAR), limit)],
        "tables": [lambda: tables.against("LightGBM", chosen or tables.names("tables"), 3000)],
        "tables-catboost": [lambda: tables.against("CatBoost", chosen or tables.names("tables"), 3000)],
        "tables-large": [
            lambda: tables.against("LightGBM", sets(tables.LARGE), 10_000),
            lambda: tables.against("LightGBM", sets(tables.LARGE), None),
        ],
        "rows": [large.rows],
        "reads": [lambda: large.reads(sets(list(large.READ_SETS)))],
        "large-kernels": [lambda: large.kernels(sets(list(large.KERNEL_FITS)))],
        "cells": [lambda: cells.against_lightgbm(sets(cells.TABLES))],
        "cells-rows": [cells.growth],
        "shapley": [deploying.shapley],
        "boosting": [boosting.table],
        "onnx": [lambda: deploying.one_row(sets(["satimage"])[0])],
        "threads": [lambda: threads.speedup(sets(list(threads.FITS)), busy=False)],
        "busy": [lambda: threads.speedup(sets(list(threads.FITS)), busy=True)],
        "serial": [lambda: threads.shares(sets(list(threads.FITS | threads.LARGE_FITS)))],
        "rates": [rates.table],
        "levels": [lambda: levels.fits(sets(list(levels.FITS)))],
    }


def main() -> None:
    names = list(_races(None, 0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=["svm", "logistic"], help=f"any of {', '.join(names)}")
    parser.add_argument("--sets", nargs="+", help="data sets, in place of each race's own")
    parser.add_argument("--limit", type=float, default=900, help="seconds after which a peer counts as unfinished")
    arguments = parser.parse_args()
    if unknown := set(arguments.races) - set(names):
        parser.error(f"unknown races: {', '.join(sorted(unknown))}")
    for name in arguments.races:
        for race in _races(arguments.sets, arguments.limit)[name]:
            race()


if __name__ == "__main__":
    main()
