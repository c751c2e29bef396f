"""What kind a column is taken for, and the values that trees then read."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from treekiln.core.errors import DataError, TreekilnError
from treekiln.core.tables.encoding import encode_column
from treekiln.core.tables.inference import MAX_CATEGORIES, infer_column
from treekiln.core.tables.table import Table, cells_of
from treekiln.core.tables.targets import read_target

DAY, HOUR = 19_753 * 86_400, 3600  # 2024-01-31


def in_file(*texts, delimiter=","):
    return Table(["x"], [pa.array([text or None for text in texts], pa.string())], len(texts), delimiter).cells(0)


def in_memory(values):
    return cells_of("x", values)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (in_file("1", " 2.5 ", "", "NA", "?", "-", "None", "1e3"), [1, 2.5, nan, nan, nan, nan, nan, 1000]),
        (in_file("True", "false", ""), [1, 0, nan]),
        (in_file("1,5", "2", ""), [1.5, 2, nan]),
        (in_file("1,234", "2", delimiter=";"), [1.234, 2]),
        (in_file("1.234", "2", delimiter=";")._replace(usual_mark="."), [1.234, 2]),
        (in_file("12.5", "1,234", "1,23,456", "1'234.5"), [12.5, 1234, 123456, 1234.5]),
        (in_file("1.234", "12,5", "-1.234.567,5", delimiter=";"), [1234, 12.5, -1234567.5]),
        (in_file("1,234", "987")._replace(usual_mark="."), [1234, 987]),
        (in_memory(["12,5", "3,25"]), [12.5, 3.25]),
        (in_file("20240101", "20240102"), [20240101, 20240102]),
        (in_memory(["1.5", " ", "2"]), [1.5, nan, 2]),
        (in_memory([1, "2", None, True]), [1, 2, nan, 1]),
        (in_memory([Decimal("0.1"), Decimal("123456.789"), None]), [0.1, 123456.789, nan]),
        (in_memory([np.datetime64("NaT", "s"), np.uint64(2**63)]), [nan, 2.0**63]),
        (in_memory([2**70, 1]), [2.0**70, 1]),
        (in_memory(pd.Series([1, None], dtype="Int8")), [1, nan]),
        (in_memory(pd.Series([True, None], dtype="boolean")), [1, nan]),
        (in_memory(pd.Series([0, 2.5], dtype="Sparse[float]")), [0, 2.5]),
        (in_memory(pl.Series([1, 2], dtype=pl.Int128)), [1, 2]),
        (in_memory(np.ma.array([1, 2], mask=[0, 1])), [1, nan]),
        (in_memory(np.array([1.5, 2], ">f2")), [1.5, 2]),
        (in_memory(pa.chunked_array([[1], [None, 3]])), [1, nan, 3]),
    ],
)
def test_numbers(cells, numbers):
    column = infer_column(cells)
    assert column.kind == "number"
    assert_array_equal(encode_column(column, cells), numbers)


@pytest.mark.parametrize(
    "cells",
    [
        in_file("2024-01-31", "2024/1/31 9:00", "NA"),
        in_memory([date(2024, 1, 31), datetime(2024, 1, 31, 9), None]),
        in_memory(["2024-01-31", datetime(2024, 1, 31, 9), nan]),
        in_memory(np.array(["2024-01-31T00", "2024-01-31T09", "NaT"], "datetime64[h]")),
        in_memory(np.array(["2024-01-31T00", "2024-01-31T09", "NaT"], "datetime64[ns]")),
        in_memory(pd.Series(pd.to_datetime(["2024-01-31 01:00", "2024-01-31 10:00", None]).tz_localize("Europe/Oslo"))),
        in_memory(pl.Series([datetime(2024, 1, 31), datetime(2024, 1, 31, 9), None])),
    ],
)
def test_dates(cells):
    column = infer_column(cells)
    assert column.kind == "date"
    assert_array_equal(encode_column(column, cells), [DAY, DAY + 9 * HOUR, nan])


@pytest.mark.parametrize(
    ("cells", "categories", "codes"),
    [
        (in_file("b", " a ", "", "NA", "None"), ("None", "a", "b"), [2, 1, nan, nan, 0]),
        (in_file("007", "7", "12"), ("007", "12", "7"), [0, 2, 1]),
        (in_file("é", "e\N{COMBINING ACUTE ACCENT}"), ("é",), [0, 0]),
        (in_file("aB", "ab"), ("aB", "ab"), [0, 1]),
        (in_file(*["Oslo"] * 20, "OSLO"), ("Oslo",), [0] * 21),
        (in_file("1.2.3", "1.10.0"), ("1.10.0", "1.2.3"), [1, 0]),
        (in_file("", ""), (), [nan, nan]),
        (in_file("Yes", "no", "Y", "Yes", "NO", "no"), ("no", "Yes"), [1, 0, 1, 1, 0, 0]),
        (in_file("yes", "yes", "1", "0", "-"), ("0", "yes"), [1, 1, 1, 0, nan]),
        (in_file("T", "F", "N"), ("F", "N", "T"), [2, 0, 1]),
        (in_file("192.168.100.200", "10.0.0.1"), ("10.0.0.1", "192.168.100.200"), [1, 0]),
        (in_memory(["NA", "NO", None]), ("NA", "NO"), [0, 1, nan]),
        (in_memory(["10", "2"]), ("10", "2"), [0, 1]),
        (in_memory(np.array([["ab", "x"], ["c", "y"]])[:, 0]), ("ab", "c"), [0, 1]),
        (in_memory(pd.Series(pd.Categorical([3, 1, None], [9, 3, 1]))), ("1", "3"), [1, 0, nan]),
        (in_memory(pl.Series(["b", "a", None], dtype=pl.Enum(["b", "a"]))), ("a", "b"), [1, 0, nan]),
    ],
)
def test_categories(cells, categories, codes):
    column = infer_column(cells)
    assert (column.kind, column.categories) == ("category", categories)
    assert_array_equal(encode_column(column, cells), codes)


def test_codes_that_are_equal_as_numbers_stay_apart():
    assert infer_column(in_file("1.1", "1.10", "2"), categorical=True).categories == ("1.1", "1.10", "2")


@pytest.mark.parametrize(("last", "value"), [("-3", -3), ("1e3", 1000), (" 7", 7), ("NA", nan), ("0x10", None)])
def test_a_long_column_of_whole_numbers(last, value):
    cells = in_file(*map(str, range(20_000)), last)
    if value is None:
        with pytest.raises(DataError, match="row 20000"):
            infer_column(cells)
    else:
        assert_array_equal(encode_column(infer_column(cells), cells), [*range(20_000), value])


def test_too_many_categories_leave_the_common_ones():
    assert infer_column(in_file("a", "a", *(f"id{n}" for n in range(MAX_CATEGORIES)))).categories == ("a",)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (in_file("1", "2", "#DIV/0!"), "'#DIV/0!' in row 2, but is otherwise numbers"),
        (in_file("1,234", "987"), "'1,234' in row 0, where the mark could be"),
        (in_file("1,234", "1.234", delimiter=";"), "'1,234' in row 0, where the mark could be"),
        (in_file("1.234", "987")._replace(usual_mark=","), "'1.234' in row 0, where the mark could be"),
        (in_file("12.5", "12,5"), "'12,5' in row 1, but the column's decimal mark is '.'"),
        (in_file("1.234", "987", delimiter=";"), "'1.234' in row 0, where the mark could be"),
        (in_file("1,234", delimiter=";")._replace(usual_mark="."), "where the mark could be"),
        (in_file(*"0123456789" * 9, *["unknown"] * 10), "'unknown' in row 90"),
        (in_file(*(f"{n}.5%" for n in range(40)), "unknown"), "formatted number"),
        (in_file("₹5", "₹6.50"), "formatted number"),
        (in_file(*pd.date_range("2010", periods=120, freq="ME").strftime("%y/%m/%d")), "date_order=ymd"),
        (in_file("$5", "12%"), "formatted number"),
        (in_file("2024-01-31", "2024-01-30", "soon"), "'soon' in row 2, which is not a date"),
        (in_file("01/02/2024", "03/02/2024", "unknown"), "'01/02/2024' in row 0, a date whose day and month"),
        (
            in_file("13/01/2024", "14/01/2024", "01/13/2024"),
            "'01/13/2024' in row 2, which is not in the column's order",
        ),
        (in_file("2024-02-30"), "not a date"),
        (in_memory([date(2024, 1, 31), date(2024, 1, 30), 5]), "row 2, which is not a date"),
    ],
)
def test_doubtful_columns_are_refused_unless_called_categories(cells, cause):
    with pytest.raises(DataError, match=cause):
        infer_column(cells)
    twice = cells._replace(stored=pa.concat_arrays([cells.stored] * 2))  # Else they might be ids.
    assert infer_column(twice, categorical=True).categories


@pytest.mark.parametrize(
    "values",
    [
        [1, [2]],
        [b"x"],
        ["\ud800"],
        np.array([1j]),
        np.array([1], "timedelta64[D]"),
        pd.Series(pd.cut([1, 2], 2)),
        pd.Series(pd.period_range("2024-01", periods=2, freq="M")),
        pl.Series([[1], [2]]),
        pl.Series([object()]),
    ],
)
def test_other_types_are_refused(values):
    with pytest.raises(DataError, match="Column 'x' holds"):
        infer_column(in_memory(values))


@pytest.mark.parametrize(
    ("cells", "objective", "classes", "values"),
    [
        (in_file("yes", " no"), "binary", ("no", "yes"), [1, 0]),
        (in_file("1.0", "0", "1"), "binary", (0, 1), [1, 0, 1]),
        (in_file("TRUE", "false", "True"), "binary", (False, True), [1, 0, 1]),
        (in_file("02", "01"), "binary", ("01", "02"), [1, 0]),
        (in_memory([10, 9]), "binary", (9, 10), [1, 0]),
        (in_memory(["1", "0"]), "binary", ("0", "1"), [1, 0]),
        (in_memory([1, 2, 3] * 2), "multiclass", (1, 2, 3), [0, 1, 2] * 2),
        (in_memory([1, 2, 4] * 2), "regression", None, [1, 2, 4] * 2),
        (in_file("0,5", "2", delimiter=";"), "regression", None, [0.5, 2]),
    ],
)
def test_targets(cells, objective, classes, values):
    target = read_target(cells, "auto", None)
    assert (target.objective, repr(target.classes), target.values.tolist()) == (objective, repr(classes), values)


@pytest.mark.parametrize(
    ("cells", "objective", "positive_class", "cause"),
    [
        (in_file("yes", "NA"), "auto", None, "no value in row 1"),
        (in_file("", ""), "auto", None, "no value in row 0"),
        (in_memory([1.5, nan]), "auto", None, "no value in row 1"),
        (in_memory([1.5, np.inf]), "auto", None, "beyond the limit"),
        (in_memory([0, 0]), "auto", None, "at least two classes"),
        (in_file("yes", "no", "Yes"), "auto", None, "differ only in letter case"),
        (in_file("yes", "no", "Y", "0"), "auto", None, "Spell each class one way"),
        (in_file("yes", "no", "-"), "auto", None, "Spell each class one way"),
        (in_file(*"ab" * 30, "x"), "auto", None, "repeated header"),
        (in_file("a", "b", "c"), "binary", None, "exactly two"),
        (in_file("a", "b"), "regression", None, "not a number"),
        (in_file("a", "b"), "auto", "c", "positive_class must be one"),
        (in_memory([date(2024, 1, 31)]), "auto", None, "holds dates"),
        (in_file("2024-01-31", "2024-01-30"), "auto", None, "holds dates"),
    ],
)
def test_bad_targets(cells, objective, positive_class, cause):
    with pytest.raises(TreekilnError, match=cause):
        read_target(cells, objective, positive_class)
