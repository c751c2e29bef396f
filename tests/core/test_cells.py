from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from math import inf, isnan

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from treekiln.core.categories import CategoryCodes
from treekiln.core.cells import BadCell, read_number
from treekiln.core.dates import read_date
from treekiln.core.derived import DATE_PARTS, DateFeature

DAY = 19_753 * 86_400  # 2024-01-31


@pytest.mark.parametrize(
    ("cell", "number"),
    [(" 1.5 ", 1.5), ("+1E3", 1000), ("\N{MINUS SIGN}.5", -0.5), ("-Inf", -inf), ("TRUE", 1), (Decimal("0.1"), 0.1)],
)
def test_numbers(cell, number):
    assert read_number(cell) == number


@pytest.mark.parametrize("cell", ["1_000", "0x10", "1,5", "12 kg", [1], b"1", 1j, 10**400, np.timedelta64(1, "D")])
def test_what_is_no_number(cell):
    with pytest.raises(BadCell):
        read_number(cell)


@pytest.mark.parametrize("read", [read_number, read_date, CategoryCodes(["a"]).read])
@pytest.mark.parametrize("cell", [None, "", " ", "NA", "n/a", "NULL", "?", np.nan, pd.NA, pd.NaT, np.datetime64("NaT")])
def test_missing_spellings(read, cell):
    assert isnan(read(cell))


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        ("2024-01-31", 0),
        ("2024/1/31", 0),
        ("2024/1/31 9:30", 9.5),
        ("2024-01-31T09:30:00Z", 9.5),
        ("2024-01-31 09:30:00 UTC", 9.5),
        ("2024-01-31T09:30:00+02:00", 7.5),
        ("1/31/2024 9:30 PM", 21.5),
        ("31/01/2024 12:30am", 0.5),
        ("Wed, 31 Jan 2024 09:30:00 GMT", 9.5),
        ("January 31st, 2024", 0),
        ("31JAN2024", 0),
        ("31JAN2024:09:30:00", 9.5),
        ("Wed Jan 31 09:30:00 2024", 9.5),
        *((month, -30 * 24) for month in ("Jan-24", "01/2024", "2024/01")),
        ("20240131T093000", 9.5),
        (20240131, 0),
        (date(2024, 1, 31), 0),
        (np.datetime64("2024-01-31T09:30"), 9.5),
        (datetime(2024, 1, 31, 9, tzinfo=timezone(timedelta(hours=-5))), 14),
    ],
)
def test_dates(cell, hours):
    assert read_date(cell) == DAY + hours * 3600


@pytest.mark.parametrize(
    "cell", ["01/02/2024", "2024-02-30", "2024-01-31 13:30 PM", "31/02/2024", "1.2.10", 45322, 10**400]
)
def test_what_is_no_date(cell):
    with pytest.raises(BadCell):
        read_date(cell)


def test_date_parts_match_the_calendar():
    seconds = np.random.default_rng(0).integers(-(10**10), 10**10, 500)
    moments = [datetime(1970, 1, 1) + timedelta(seconds=int(each)) for each in seconds]
    column = np.append(seconds, np.nan)[:, None]
    parts = np.column_stack([DateFeature(column=0, part=part).compute(column) for part in DATE_PARTS])
    assert_array_equal(parts, [[at.weekday(), at.month, at.day, at.hour] for at in moments] + [[np.nan] * 4])


@pytest.mark.parametrize(
    ("categories", "cell", "numbers_are", "code"),
    [
        (["Oslo", "Zürich"], " zu\N{COMBINING DIAERESIS}rich ", None, 1),
        (["Oslo", "Zürich"], "Rome", None, np.nan),
        (["ab", "aB"], "aB", None, 1),
        (["ab", "aB"], "AB", None, np.nan),
        (["10", "20"], 20.0, None, 1),
        (["10", "20"], "20.0", None, 1),
        (["10", "20"], 1, None, np.nan),
        (["0", "1"], True, None, 1),
        (["007", "012"], 12, None, 1),
        (["007", "012"], "12", None, 1),
        (["007", "7"], 7, None, 1),
        (["007", "7"], "007", None, 0),
        (["7"], "007", None, np.nan),
        ([str(2**53), str(2**53 + 1)], 2**53 + 1, None, 1),
        (["1", "2", "3+"], "2", None, 1),
        (["1", "2", "3+"], 2, "values", 1),
        (["1", "2", "3+"], 2, "codes", 2),
        (["1", "2", "3+"], "2", "codes", 2),
        (["a", "b"], -1, "codes", np.nan),
        (["a", "b"], inf, "codes", np.nan),
        (["a", "b"], "999", None, np.nan),
        (["2024-01-30", "2024-01-31"], datetime(2024, 1, 31), None, 1),
    ],
)
def test_category_codes(categories, cell, numbers_are, code):
    assert_array_equal(CategoryCodes(categories).read(cell, numbers_are), code)


@pytest.mark.parametrize("cell", [1, 1.0, "1"])
def test_a_number_among_text_categories_needs_a_meaning(cell):
    with pytest.raises(BadCell, match="categories=codes"):
        CategoryCodes(["a", "b"]).read(cell)
