"""Other solvers of the multinomial lasso and group lasso. Each fit returns (coef, intercept), or None if it fails."""

import contextlib
import io
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

OUTER_SHARE = 1e-3  # adelie's Newton tolerance over that of its inner loop; with 1 it takes three times as long


@dataclass(frozen=True)
class Lasso:
    """To minimise the penalty plus C times the summed multinomial loss."""

    X: Any
    y: Any
    C: float
    grouped: bool

    @property
    def strength(self) -> float:
        """The penalty's weight beside the mean loss."""
        return 1 / (self.C * len(self.y))

    @property
    def indicators(self) -> Any:
        return np.eye(self.y.max() + 1)[self.y]

    def norms(self, coef: Any) -> Any:
        return np.linalg.norm(coef, axis=0) if self.grouped else np.abs(coef)

    def objective(self, coef: Any, intercept: Any) -> float:
        scores = self.X @ coef.T + intercept
        losses = logsumexp(scores, axis=1) - scores[np.arange(len(self.y)), self.y]
        return float(self.norms(coef).sum() + self.C * losses.sum())

    def path(self, points: int) -> Any:
        """Strengths that fall geometrically from that of the empty model, which is left out."""
        largest = self.norms((self.X.T @ (self.indicators - self.indicators.mean(axis=0))).T).max() / len(self.y)
        return np.geomspace(largest, self.strength, points + 1)[1:]


def saga(problem: Lasso, epochs: int) -> Any:
    named = {"penalty": "elasticnet"} if LogisticRegression().l1_ratio is None else {}  # before scikit-learn 1.8
    model = LogisticRegression(C=problem.C, l1_ratio=1, solver="saga", tol=0, max_iter=epochs, random_state=0, **named)
    model.fit(problem.X, problem.y)
    return model.coef_, model.intercept_


def cyanure(problem: Lasso, epochs: int) -> Any:
    from cyanure.estimators import Classifier

    model = Classifier(
        loss="multiclass-logistic", penalty="l1l2" if problem.grouped else "l1", lambda_1=problem.strength,
        tol=1e-12, max_iter=epochs, duality_gap_interval=epochs, n_threads=2, verbose=False,
    )  # fmt: skip
    with contextlib.redirect_stderr(io.StringIO()):
        model.fit(problem.X, problem.y)
    return model.coef_.T, model.intercept_.ravel()


def adelie(problem: Lasso) -> Callable[[Any, float], Any]:
    """A group lasso fit, given a path and a tolerance. The data is put in adelie's order beforehand.

    A second thread did not speed it up.
    """
    from adelie import glm, grpnet, matrix

    Y, is_sparse = problem.indicators, sp.issparse(problem.X)
    X = sp.csc_matrix(problem.X) if is_sparse else np.asfortranarray(problem.X)

    def fit(path: Any, tol: float) -> Any:
        state = grpnet(
            (matrix.sparse if is_sparse else matrix.dense)(X), glm.multinomial(Y),
            lmda_path=path / Y.shape[1],  # its loss is divided by the number of classes
            penalty=np.ones(X.shape[1]), tol=tol, irls_tol=OUTER_SHARE * tol, max_iters=10**8, early_exit=False,
            progress_bar=False,
        )  # fmt: skip
        if len(state.lmdas) < len(path):
            return None
        return state.betas[-1].toarray().reshape(X.shape[1], -1).T, state.intercepts[-1]

    return fit


@contextlib.contextmanager
def glmnet(problem: Lasso, limit: float) -> Iterator[Callable[[Any, float], tuple[float, Any]]]:
    """Given a path and a tolerance, R's own time and the fit. None may follow one that passes `limit` seconds."""
    X = sp.csc_matrix(problem.X) if sp.issparse(problem.X) else problem.X
    arrays = {"X": X.data, "indices": X.indices, "indptr": X.indptr} if sp.issparse(X) else {"X": X.T}
    script, kind = Path(__file__).with_name("glmnet.R"), "grouped" if problem.grouped else "ungrouped"
    with tempfile.TemporaryDirectory() as folder:
        for name, array in (arrays | {"y": problem.y}).items():
            array.astype(float).tofile(Path(folder, name))
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["Rscript", script, folder, kind], **pipes) as process:

            def fit(path: Any, tol: float) -> tuple[float, Any]:
                print(tol, *path, file=process.stdin, flush=True)
                if not select.select([process.stdout], [], [], limit)[0]:
                    return limit, None
                seconds, model = float(process.stdout.readline()), np.fromfile(Path(folder, "model"))
                model = model.reshape(-1, X.shape[1] + 1)
                return seconds, (model[:, :-1], model[:, -1]) if len(model) else None

            try:
                if process.stdout.readline() != "ready\n":
                    raise RuntimeError("R could not start glmnet.")
                yield fit
            finally:
                process.kill()
