"""TabularMCL: tables as people hold them, the learned metric, and scikit-learn's conventions."""

import copy
import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import closs.onnx
from closs import GentleBoostC, KernelMCL, LinearMCL, LinearMCLCV, TabularMCL
from closs._inputs.tables import RawTable
from closs._search import cell_tuning
from closs._search.tuning import Tuning
from closs._tables.encoding import Encoding
from onnx_support import assert_agrees, run_export, session
from support import fitted_peer

START = datetime.datetime(2020, 1, 1)


def orders(n, seed=0):
    """Columns of plain Python values, the labels, and their true probabilities."""
    rng = np.random.default_rng(seed)
    price, days, items = rng.lognormal(3, 1, n).round(2), rng.integers(700, size=n), rng.integers(1, 6, n)
    shop, gift, lost = rng.choice(["north", "south", "web"], n), rng.random(n) < 0.3, rng.random((5, n)) < 0.08
    P = expit(np.where(lost[0], 2, np.log(price) - 3) * np.where(shop == "web", 2, -2) + 3 * (days > 400) - 1.5)
    columns = {
        "price": price.tolist(),
        "items": items.tolist(),
        "shop": shop.tolist(),
        "gift": gift.tolist(),
        "day": [START + datetime.timedelta(int(day)) for day in days],
        "wait": [datetime.timedelta(hours=int(hours)) for hours in rng.integers(99, size=n)],
    }
    for name, gaps in zip(["price", "items", "shop", "gift", "day"], lost, strict=True):
        columns[name] = [None if gap else value for gap, value in zip(gaps, columns[name], strict=True)]
    return columns, np.where(rng.random(n) < P, "returned", "kept"), P


COLUMNS, y, _ = orders(240)
X = pd.DataFrame(COLUMNS)
TEST_COLUMNS, y_test, TRUTH = orders(1000, seed=1)
X_test = pd.DataFrame(TEST_COLUMNS)

SHOPS = pd.CategoricalDtype(["web", "closed", "south", "north"])
FORMS = {
    "object": lambda columns: pd.DataFrame(columns, dtype=object),
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow types": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "category": lambda columns: pd.DataFrame(columns).astype({"shop": SHOPS}),
    "time zone": lambda columns: pd.DataFrame(columns).assign(
        day=lambda frame: frame.day.dt.tz_localize("UTC").dt.tz_convert(datetime.timezone(datetime.timedelta(hours=9)))
    ),
    "decimal": lambda columns: pd.DataFrame(columns).assign(
        price=[value and decimal.Decimal(str(value)) for value in columns["price"]]
    ),
    "polars": pl.DataFrame,
    "polars types": lambda columns: pl.DataFrame(columns).cast(
        {"shop": pl.Categorical, "day": pl.Date, "items": pl.UInt8}
    ),
    "arrow": pa.table,
    "arrow types, encoded": lambda columns: pa.table(columns | {"shop": pa.array(columns["shop"]).dictionary_encode()}),
    "array": lambda columns: pd.DataFrame(columns).convert_dtypes().to_numpy(),
    "rows": lambda columns: list(zip(*columns.values(), strict=True)),
}


@pytest.fixture(scope="module")
def model():
    return TabularMCL().fit(X, y)


def distance_from_truth(model, X):
    return np.abs(model.predict_proba(X)[:, 1] - TRUTH).mean()


def test_it_comes_closer_to_the_truth_than_boosted_trees():
    columns, labels, _ = orders(800)
    numbers = [pd.DataFrame(each).drop(columns="wait").astype({"shop": "category"}) for each in (columns, TEST_COLUMNS)]
    train, test = (each.assign(day=(each.day - START).dt.days, gift=each.gift.astype(float)) for each in numbers)
    trees = fitted_peer(HistGradientBoostingClassifier(max_iter=30), train, labels)
    model = TabularMCL().fit(pd.DataFrame(columns), labels)
    assert distance_from_truth(model, X_test) < 0.9 * distance_from_truth(trees, test)
    assert set(model.feature_names_in_[np.argsort(model.feature_importances_)[3:]]) == {"price", "shop", "day"}
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.report_.status == "converged"


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_a_table_gives_one_model(model, form):
    given = form(COLUMNS)
    before, other = copy.deepcopy(given), TabularMCL().fit(given, y)
    np.testing.assert_allclose(other.predict_proba(form(TEST_COLUMNS)), model.predict_proba(X_test), atol=1e-6)
    assert repr(given) == repr(before)


def test_other_units_and_another_order_give_one_model(model):
    def converted(frame):
        return frame.assign(price=frame.price * 1e-7 + 3, day=(frame.day - START).dt.days, items=frame["items"] * 1e250)

    order = np.argsort(y, kind="stable")
    other = TabularMCL().fit(converted(X).iloc[order], y[order])
    np.testing.assert_allclose(other.predict_proba(converted(X_test)), model.predict_proba(X_test), atol=0.02)


def test_weights_are_repeats():
    counts = np.arange(240) % 3
    copies = np.arange(240).repeat(counts)
    weighted, repeated = TabularMCL().fit(X, y, counts), TabularMCL().fit(X.iloc[copies], y[copies])
    np.testing.assert_allclose(weighted.predict_proba(X_test), repeated.predict_proba(X_test), atol=0.02)


def test_useless_columns_and_huge_outliers_do_no_harm(model):
    def spoiled(frame):
        n = len(frame)
        price = frame.price.mask(np.arange(n) % 150 == 0, 1e300).mask(np.arange(n) == 7, -np.inf)
        more = {"key": [f"{n}-{i}" for i in range(n)], "row": np.arange(n) + n, "same": "a", "one": 1.0, "empty": None}
        return frame.assign(price=price, **more)

    other = TabularMCL().fit(spoiled(X), y)
    assert distance_from_truth(other, spoiled(X_test)) < distance_from_truth(model, X_test) + 0.03
    assert other.feature_importances_[[6, 8, 9, 10]].tolist() == [0, 0, 0, 0]


def test_columns_are_matched_by_name(model):
    expected = model.predict_proba(X_test)
    np.testing.assert_array_equal(model.predict_proba(X_test.iloc[:, ::-1].assign(more=[[]] * 1000)), expected)
    np.testing.assert_allclose(model.predict_proba(pl.DataFrame(TEST_COLUMNS)[3]), expected[3:4])
    with pytest.raises(ValueError, match=r"lacks the columns \['shop'\]"):
        model.predict(X_test.drop(columns="shop"))
    with pytest.raises(ValueError, match=r"Column 'price' has text such as '12,50'"):
        model.predict(X_test.assign(price="12,50"))


def test_intervals_and_periods():
    months = pd.period_range("2001", periods=120, freq="M")
    frame = pd.DataFrame({"band": pd.cut(np.arange(120) % 10, 3), "month": months})
    labels = (frame.band.cat.codes == 1) & (np.arange(120) > 50)
    assert TabularMCL().fit(frame, labels).score(frame, labels) == 1


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_long_codes_stay_apart(form):
    codes, labels = form(2**60 + np.arange(60)[:, None] % 2), np.arange(60) % 2
    assert TabularMCL(categorical_features=[0]).fit(codes, labels).score(codes, labels) == 1


def test_unseen_levels_and_new_gaps(model):
    row = X_test.dropna()[:1]
    one = model.predict_proba(row.assign(shop="moon", wait=None))
    with pytest.warns(UserWarning, match="Column 'shop' held text"):
        other = model.predict_proba(row.assign(shop=7, wait=pd.NaT))
    np.testing.assert_array_equal(one, other)
    middle = model.predict_proba(row.assign(shop="mars", wait=X.wait.quantile(0.5, interpolation="lower")))
    np.testing.assert_allclose(one, middle)


@pytest.mark.parametrize("given", [["code"], [0], [True, False], "from_dtype"])
def test_categorical_features(given):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"code": np.arange(120) % 6 * 10, "size": rng.random(120)})
    typed = frame.astype({"code": "category"}) if given == "from_dtype" else frame
    model, labels = TabularMCL(categorical_features=given), frame.code % 20 > 0
    model.fit(typed, labels)
    assert model.score(frame.astype(float), labels) == 1
    unseen = model.predict_proba(pd.DataFrame({"code": [1, 49], "size": 0.5}))
    np.testing.assert_array_equal(unseen[0], unseen[1])


@pytest.mark.parametrize(
    ("options", "table", "cause"),
    [
        ({}, X.assign(tags=[["a"]] * 240), "Column 'tags' holds values of type list"),
        ({}, X.assign(thing=object()), "Column 'thing' holds values of type object"),
        ({}, pl.DataFrame(COLUMNS | {"tags": [[1]] * 240}), "Column 'tags' holds values of type List"),
        ({}, pl.LazyFrame(COLUMNS), "lazy"),
        ({}, X[[]], "one column"),
        ({}, X[:5], "inconsistent"),
        ({"categorical_features": ["colour"]}, X, "colour"),
        ({"categorical_features": [9]}, X, "categorical_features"),
        ({"categorical_features": "shop"}, X, "categorical_features"),
        ({"max_time": -1}, X, "'max_time'.*TabularMCL"),
    ],
)
def test_a_bad_fit_names_its_cause_and_leaves_the_earlier_one(model, options, table, cause):
    other = copy.deepcopy(model).set_params(**options)
    with pytest.raises(ValueError, match=cause):
        other.fit(table, y)
    np.testing.assert_array_equal(other.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("kind", [LinearMCL, KernelMCL, LinearMCLCV, GentleBoostC])
@pytest.mark.parametrize("form", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("name", ["shop", "price"])
def test_the_other_estimators_name_the_column_and_point_here(kind, form, name):
    with pytest.raises(ValueError, match=f"(?s)olumn '{name}'.*TabularMCL"):
        kind().fit(form({"fine": np.arange(240.0), name: COLUMNS[name]}), y)


def test_an_array_s_gap_is_named_by_its_index():
    rows = np.ones((240, 3))
    rows[200, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN, in column 2.*TabularMCL"):
        LinearMCL().fit(rows, y)


@pytest.mark.parametrize("cv", [None, TimeSeriesSplit(3)])
def test_wide_noise_gives_no_confidence(cv):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(800, 80))
    model = TabularMCL(cv=cv).fit(noise[:300], rng.integers(2, size=300))
    assert model.predict_proba(noise[300:]).max(axis=1).mean() < 0.58


def test_the_metric_finds_two_thresholds_among_many_columns():
    rows = np.random.default_rng(0).random((2000, 20))
    labels = (rows[:, 3] > 0.3).astype(int) + ((rows[:, 3] > 0.3) & (rows[:, 11] > 0.6))
    model = TabularMCL().fit(rows[:500], labels[:500])
    assert model.score(rows[500:], labels[500:]) > 0.98
    assert model.feature_importances_[[3, 11]].sum() > 0.8
    np.testing.assert_allclose(softmax(model.decision_function(rows), axis=1), model.predict_proba(rows), atol=1e-12)


def test_the_first_encoding_has_a_mean_distance_of_1():
    table = RawTable.of(X.assign(price=X.price.round(-1), day=X.day.dt.month), "")
    columns = {place: table.column(place) for place in range(6)}
    rows = Encoding.of(list(columns.values()), [each.has_text for each in columns.values()], np.ones(240))
    assert cdist(*[rows.encode(columns, 240)] * 2, "cityblock").mean() == pytest.approx(1)


def test_a_scorer_sees_the_table_as_it_was_given():
    def by_price(model, rows, labels):
        return np.average(model.predict(rows) == labels, weights=rows.price.fillna(0))

    model = TabularMCL(scoring=by_price).fit(X, y)
    assert model.best_score_ == pytest.approx(by_price(model, X_test, y_test), abs=0.12)


def test_many_rows_go_to_cells(monkeypatch):
    monkeypatch.setattr(cell_tuning, "DEFAULT_SIZES", (250, 500))
    columns, labels, _ = orders(2400)
    model = TabularMCL().fit(pl.DataFrame(columns), labels)
    assert model.best_params_["cell_size"] in (250, 500)
    assert distance_from_truth(model, X_test) < 0.1


def test_with_no_time_to_refit_a_fold_s_model_keeps_its_own_metric(monkeypatch):
    monkeypatch.setattr(Tuning, "_refit", lambda *_: None)
    columns, labels, _ = orders(800)
    with pytest.warns(ConvergenceWarning, match="no time to fit all the rows"):
        model = TabularMCL().fit(pd.DataFrame(columns), labels)
    kernel = model._kernel
    np.testing.assert_array_equal(model._encoded(pd.DataFrame(columns))[kernel.support_], kernel.support_vectors_)
    assert distance_from_truth(model, X_test) < 0.15


def test_saving(model):
    assert b"closs._" not in pickle.dumps(model)
    for loaded in (pickle.loads(pickle.dumps(model)), skops.io.loads(skops.io.dumps(model), trusted=[TabularMCL])):
        np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
        assert (loaded.best_params_, loaded.report_.gap) == (model.best_params_, model.report_.gap)


@pytest.mark.filterwarnings("ignore:Too few rows")
@parametrize_with_checks([TabularMCL()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("sizes", [(1000,), (100,)], ids=["one model", "cells"])
def test_onnx_goes_from_raw_columns_to_probabilities(monkeypatch, sizes):
    monkeypatch.setattr(cell_tuning, "DEFAULT_SIZES", sizes)
    unused = {"same": 1.0, "key": lambda table: table.index.astype(str), "empty": np.nan}
    model = TabularMCL(categorical_features=["items"]).fit(X.assign(**unused), y)
    new = X_test[:200].assign(**unused)
    new.loc[:4, "price"], new.loc[5:8, "items"] = [np.inf, -np.inf, 1e308, 0, X.price.max()], [0, 2.5, 99, -1]
    new.loc[9, "shop"], new.loc[10, "wait"] = "east", pd.NaT
    assert_agrees(model, new)
    assert run_export(model, new[:0])[1].shape == (0, 2)
    inputs = session(closs.onnx.export(model)).get_inputs()
    assert [entry.name for entry in inputs] == list(new)
    assert [entry.name for entry in inputs if entry.type == "tensor(string)"] == ["shop", "key"]


@pytest.mark.parametrize("rows", [X[["price", "items"]].to_numpy(), np.ones((len(y), 2))], ids=["numbers", "constant"])
def test_onnx_numbers_the_columns_of_an_array(rows):
    model = TabularMCL().fit(rows, y)
    outputs = session(closs.onnx.export(model)).run(None, {"x0": rows[:, :1], "x1": rows[:, 1:]})
    assert_agrees(model, rows, outputs)
