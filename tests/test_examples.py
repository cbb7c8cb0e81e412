"""The worked examples reach a good, calibrated model, which can be saved and exported to ONNX."""

import runpy
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from onnx_support import assert_agrees

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example in an empty folder, and gives its variables and its lines of output."""
    monkeypatch.chdir(tmp_path)
    return lambda name: (runpy.run_path(str(EXAMPLES / name)), capsys.readouterr().out.splitlines())


def test_the_comparison(run):
    with joblib.parallel_config(backend="sequential"):
        names, (_, *rows) = run("compare.py")
    (error, loss), (_, peer_loss) = (map(float, row.split()[2:]) for row in rows)
    assert error < 2
    assert loss < peer_loss
    assert_agrees(names["tuned_closs"](names["X_train"][:300], names["y_train"][:300]), names["X_test"])


def test_the_text_example(run):
    names, lines = run("text.py")
    printed = dict(line.split(": ") for line in lines)
    peer = make_pipeline(clone(names["model"][0]), LogisticRegression(C=10)).fit(names["texts_train"], names["y_train"])
    assert float(printed["log loss"]) < 1.05 * log_loss(names["y_test"], peer.predict_proba(names["texts_test"]))
    assert float(printed["accuracy of those"]) > 0.9
    assert printed["new ticket"] == "billing"
    saved = joblib.load("tickets.joblib")
    np.testing.assert_array_equal(saved.predict_proba(names["texts_test"]), names["probabilities"])
    assert_agrees(saved, names["texts_test"])


def test_the_table_example(run):
    names, lines = run("table.py")
    printed, train, test = dict(line.split(": ") for line in lines), names["train"], names["test"]
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer((numbers, ["age", "income"]), (OneHotEncoder(), ["channel"]))
    peer = make_pipeline(columns, SVC(C=10)).fit(train, train.spend)
    assert float(printed["accuracy"]) > peer.score(test, test.spend) - 0.02
    assert float(printed["mean confidence"]) == pytest.approx(float(printed["accuracy"]), abs=0.05)
    assert printed["new visit"] == "over $10"
    assert_agrees(names["loaded"], test[names["features"]])
