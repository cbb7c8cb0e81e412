"""TabularMCL on columns whose type or name is not what it seems, as after a trip through a file."""

import io
import uuid

import numpy as np
import pandas as pd
import pytest
import skops.io
from onnx import TensorProto

import closs.onnx
from closs import TabularMCL
from closs._export.graph import Graph
from closs._export.parsing import parsed_dates
from closs._inputs.tables import ISO_DATE, Column
from onnx_support import assert_agrees, run_export, session

rng = np.random.default_rng(0)
VALUES, LEVELS, NOISE = rng.integers(2000, size=200), np.arange(200) % 6, rng.normal(size=200)
TIMES = pd.Series(pd.Timestamp("2019-12-01") + pd.to_timedelta(VALUES * 3701, "s"))
y = VALUES + 200 * NOISE > 1000


def frame(column):
    return pd.DataFrame({"c": column, "noise": NOISE[::-1]})


def through_csv(table, **options):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)), **options)


@pytest.mark.parametrize(
    ("clean", "text"),
    [
        (pd.Series(VALUES).mask(LEVELS == 0), np.where(LEVELS == 0, "?", VALUES.astype(str))),
        (pd.Series(VALUES).mask(LEVELS == 0), pd.Series(VALUES, dtype=object).mask(LEVELS == 0, "n/a")),
        (VALUES, VALUES.astype(str)),
        (VALUES / -8, pd.Categorical((VALUES / -8).astype(str))),
        (TIMES.dt.floor("D"), TIMES.dt.strftime("%Y-%m-%d")),
        (TIMES.mask(LEVELS == 0), TIMES.dt.strftime("%Y-%m-%dT%H:%M:%SZ").mask(LEVELS == 0, "never")),
    ],
)
def test_numbers_and_dates_held_as_text_give_the_clean_model(clean, text):
    model, expected = TabularMCL().fit(frame(text), y), TabularMCL().fit(frame(clean), y).predict_proba(frame(clean))
    for column in (text, clean):
        np.testing.assert_allclose(model.predict_proba(frame(column)), expected, atol=1e-9)
    new = frame(text).astype({"c": object}).map(lambda value: value if isinstance(value, float) else str(value))
    assert_agrees(model, new)
    assert run_export(model, new[:0])[1].shape == (0, 2)
    with pytest.raises(ValueError, match="Column 'c' has text such as 'about"):
        model.predict(frame([f"about {value}" for value in VALUES]))


def test_iso_dates_are_read_as_pandas_reads_them():
    days = np.datetime64("1890-01-01") + np.append(np.arange(3700, 3730), rng.integers(90_000, size=300))
    ends = ["", " 23:59", "T07:08:09", " 12:00:01.25+00:00", "T01:02Z"]
    texts = [f"{day}{ends[place % 5]}" for place, day in enumerate(days)] + ["2000-02-29", "2020-13-01", ""]
    times = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    expected = (times - pd.Timestamp(0, tz="UTC")).total_seconds()
    parsed = Column.of_objects("c", texts).parsed(ISO_DATE).numbers()
    np.testing.assert_allclose(parsed, expected, rtol=1e-15)  # pandas 2 rounds its nanoseconds to float64 first
    graph = Graph("dates", 19)
    graph.input("c", 1)
    graph.output("seconds", parsed_dates(graph, graph.read("c", TensorProto.STRING)), TensorProto.DOUBLE, ["n", 1])
    (seconds,) = session(graph.model()).run(None, {"c": np.array(texts, object)[:, None]})
    np.testing.assert_array_equal(seconds[:, 0], parsed)


@pytest.mark.parametrize(
    "text",
    [[f"${7.13 * value:,.2f}" for value in VALUES], [f"{value / 20}%".replace(".", ",") for value in VALUES]]
    + [[f"{value // 2 + 200:,}" for value in VALUES], [f"{value} kg" for value in VALUES]]
    + [
        (TIMES + pd.to_timedelta(VALUES, "D")).dt.strftime(form) for form in ("%d/%m/%Y %H:%M", "%m/%d/%y", "%b %d, %Y")
    ],
)
def test_text_that_is_ambiguous_is_not_dropped_in_silence(text):
    with pytest.warns(UserWarning, match="Column 'c' holds text, mostly of amounts or dates"):
        TabularMCL().fit(frame(text), y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [str, "{:05}".format, "555-010-{:04}".format, lambda row: uuid.UUID(int=row)])
def test_keys_are_ignored_although_the_labels_are_sorted(form):
    model = TabularMCL().fit(frame([form(row) for row in range(200)]), np.sort(y))
    assert model.feature_importances_[0] == 0


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("0{}134".format, {}),
        ("{}.10".format, {}),
        (lambda level: str(level % 2 == 0), {}),
        ("2024-01-1{}".format, {"parse_dates": ["c"]}),
    ],
)
def test_levels_match_by_value_once_a_reader_has_parsed_them(form, options):
    text = frame([form(level) for level in LEVELS.tolist()])
    parsed = through_csv(text, **options)
    for one, other in [(text, parsed), (parsed, text)]:
        assert TabularMCL(categorical_features=["c"]).fit(one, LEVELS % 2).score(other, LEVELS % 2) == 1


@pytest.mark.parametrize("column", [TIMES, VALUES / 8])
def test_text_is_parsed_for_a_column_that_held_dates_or_numbers(column):
    model, text = TabularMCL().fit(frame(column), y), through_csv(frame(column), dtype={"c": str})
    np.testing.assert_allclose(model.predict_proba(text), model.predict_proba(frame(column)), atol=1e-9)


def test_a_numeral_too_small_for_float64_is_missing_in_onnx_too():
    model = TabularMCL().fit(frame((VALUES / 8).astype(str)), y)
    assert_agrees(model, frame(["0." + "0" * 400 + "1"] + ["0.5"] * 199))


def test_onnx_takes_text_for_an_empty_column_of_text():
    model = TabularMCL().fit(frame(pd.array([None] * 200, "string")), y)
    assert session(closs.onnx.export(model)).get_inputs()[0].type == "tensor(string)"
    assert_agrees(model, frame(["new"] * 200))


def test_numbers_are_refused_for_dates():
    with pytest.raises(ValueError, match="Column 'c' held dates"):
        TabularMCL().fit(frame(TIMES), y).predict(frame(TIMES.astype("int64")))


@pytest.mark.parametrize(
    "names", [["age", 2023], [2021, 2022], [0, 1], [1, 0], pd.MultiIndex.from_product([["a"], ["b", "c"]])]
)
def test_columns_are_matched_by_names_that_are_not_strings(names):
    table = frame(VALUES).set_axis(names, axis=1)
    model = TabularMCL().fit(table, y)
    np.testing.assert_array_equal(model.predict_proba(table.iloc[:, ::-1]), model.predict_proba(table))


def test_infinity_is_a_huge_outlier():
    infinite, huge = (frame(np.where(y, end, LEVELS % 2)) for end in (np.inf, 1e300))
    model = TabularMCL().fit(infinite, y)
    assert model.score(infinite, y) == TabularMCL().fit(huge, y).score(huge, y) == 1
    assert_agrees(model, infinite)


def test_a_hundred_levels_all_count():
    stores = np.random.default_rng(0).integers(100, size=1500)
    table, labels = pd.DataFrame({"store": [f"s{store}" for store in stores]}), stores % 2
    assert TabularMCL().fit(table.assign(row=range(1500)), labels).score(table.assign(row=0), labels) > 0.98


@pytest.mark.parametrize(
    "column", [pd.Categorical(2**60 + LEVELS), pd.Series([True, False, "maybe"] * 67, dtype=object)[:200]]
)
def test_onnx_takes_as_text_the_levels_that_no_double_holds(column):
    model = TabularMCL().fit(frame(column), LEVELS % 3)
    inputs = {"c": np.array([[str(value)] for value in column], object), "noise": NOISE[::-1, None].copy()}
    np.testing.assert_array_equal(session(closs.onnx.export(model)).run(None, inputs)[0], LEVELS % 3)


def test_an_index_of_categorical_features_is_saved():
    table = frame(LEVELS)
    model = TabularMCL(categorical_features=table.columns[:1]).fit(table, y)
    assert skops.io.loads(skops.io.dumps(model), trusted=[TabularMCL]).categorical_features == ["c"]
