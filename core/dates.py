"""Read dates as people spell them. Whether 01/02/2024 is in January is never guessed."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import Any, get_args

import numpy as np

from treekiln.core.cells import BadCell, is_missing
from treekiln.core.dialect import DateOrder

CENTURY_TURN = 69  # As in POSIX, a two-digit year from here on is in the 1900s.
MIN_DAYS = 5
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(_MONTHS.split(), 1) for size in (3, None)}
_MONTH_NUMBERS["sept"] = 9
_MONTH = rf"(?P<m>{'|'.join(_MONTH_NUMBERS)})\.?"
_DAY, _YEAR, _LONG_YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<y>\d{4}|\d\d)", r"(?P<y>(?:19|20)\d\d)"
_PLAIN_DAYS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<y>\d{4})([-/.])(?P<m>\d\d?)\2(?P<d>\d\d?)",
        rf"{_LONG_YEAR}(?P<m>\d\d)(?P<d>\d\d)",
        rf"{_LONG_YEAR}[-/](?P<m>\d\d)",
        rf"{_LONG_YEAR}[-/ ]{_MONTH}[-/ ]{_DAY}",
        rf"{_DAY}[-/ ]*{_MONTH}[-/, ]*{_YEAR}",
        rf"{_MONTH}[-/ ]+{_DAY}[-/, ]+{_YEAR}",
        rf"{_MONTH}(?:-| (?=\d{{4}})){_YEAR}",
        rf"(?P<m>0?[1-9]|1[0-2])/{_LONG_YEAR}",
    )
]
# With points or dashes, 1.2.10 is more likely a version than a date.
_NUMERIC_DAY = re.compile(r"(?=.*/|.*\d{4}|.{8})(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)", re.ASCII)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_CLOCK = re.compile(
    r"(?:(?<=\d)t|(?<=[a-z]\d{4}):|,? +(?=\d\d?(?::| ?[ap]m)))(\d\d?)(?::?(\d\d)(?::?(\d\d)([.,]\d+)?)?)?"
    r" ?([ap]m)? ?(?:z|utc|gmt)?([-+]\d\d(?::?\d\d)?)?$",
    re.ASCII,
)
_YEAR_LAST = re.compile(r"( \d\d:\d\d:\d\d(?: utc| gmt)?)( \d{4})$")  # as C's ctime has it
_NOT_A_DATE = "which is not a date. Write it like 2024-01-31 or 2024-01-31T18:30:00."


def read_date(value: Any, order: DateOrder | None = None) -> float:
    """Seconds since 1970. A time with a zone is taken to UTC; one without stays as written."""
    if is_missing(value):
        return math.nan
    if isinstance(value, int | float | np.integer | np.floating) and 1e7 < value < 1e8:
        value = str(value).removesuffix(".0")  # such as 20240131
    if isinstance(value, str | np.datetime64):
        day, clock = _divided(str(value))
        try:
            value = datetime.combine(_day_of(day, order), _time_of(*clock.groups("")) if clock else time())
        except ValueError:
            raise BadCell(_NOT_A_DATE) from None
    if not isinstance(value, date):
        raise BadCell(_NOT_A_DATE)
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def resembles_date(text: str) -> bool:
    """Also if its day does not exist, or its time cannot be read."""
    days = {_divided(text)[0], _divided(text.strip().partition(" ")[0])[0]}
    patterns = (_PLAIN_DAYS[0], *_PLAIN_DAYS[3:], _NUMERIC_DAY)  # not those that a code could match by chance
    return any(pattern.fullmatch(day) for pattern in patterns for day in days)


def order_of(values: Iterable[Any]) -> DateOrder | None:
    """The only order that fits a column's dates, if there is one."""
    days = {_divided(value)[0] for value in values if isinstance(value, str)}
    fields = [found.group(1, 3, 4, 2) for found in map(_NUMERIC_DAY.fullmatch, days) if found]
    n_fitting = {order: sum(_exists(each[:3], order) for each in fields) for order in get_args(DateOrder)}
    firsts, lasts = {each[0] for each in fields}, {each[2] for each in fields}
    has_points = all(each[3] == "." for each in fields)  # No country writes the month first with those.
    is_monthly = lasts == {"01"} or lasts <= {"28", "29", "30", "31"}
    if not is_monthly and (has_points or len(firsts) > max(MIN_DAYS, 2 * len(lasts))):  # Years vary less than days.
        del n_fitting["ymd"]
    best: list[DateOrder] = [order for order, count in n_fitting.items() if count == max(n_fitting.values())]
    if best == ["dmy", "mdy"] and has_points:
        return "dmy"
    return best[0] if len(best) == 1 else None


def _divided(text: str) -> tuple[str, re.Match[str] | None]:
    """The day and the time of day."""
    text = _WEEKDAY.sub("", text.strip().lower().replace("\N{NARROW NO-BREAK SPACE}", " ")[:64])
    text = _YEAR_LAST.sub(r"\2\1", text) if ":" in text else text
    clock = _CLOCK.search(text)
    return text[: clock.start()] if clock else text, clock


@lru_cache(4096)
def _day_of(text: str, order: DateOrder | None) -> date:
    for pattern in _PLAIN_DAYS:
        if found := pattern.fullmatch(text):
            return _calendar_day(**found.groupdict())
    if not (found := _NUMERIC_DAY.fullmatch(text)):
        raise ValueError
    fields = found.group(1, 3, 4)
    if not (fitting := [each for each in get_args(DateOrder) if _exists(fields, each)]):
        raise ValueError
    if order and order not in fitting:
        raise BadCell(f"which is not in the column's order, {order}. Correct it, or set date_order={fitting[0]}.")
    days = {_calendar_day(**dict(zip(each, fields, strict=True))) for each in ([order] if order else fitting)}
    if len(days) > 1:
        options = " or ".join(f"date_order={each}" for each in fitting)
        raise BadCell(f"a date whose day and month could be in either order. Say which with {options}.")
    return days.pop()


def _exists(fields: tuple[str, ...], order: str) -> bool:
    try:
        return bool(_calendar_day(**dict(zip(order, fields, strict=True))))
    except ValueError:
        return False


def _calendar_day(y: str, m: str, d: str = "1") -> date:
    if len(y) == 1:
        raise ValueError
    year = int(y) if len(y) == 4 else int(y) + (1900 if int(y) >= CENTURY_TURN else 2000)
    return date(year, _MONTH_NUMBERS.get(m) or int(m), int(d))


def _time_of(hour: str, minute: str, second: str, fraction: str, half: str, zone: str) -> time:
    if half and not 1 <= int(hour) <= 12:
        raise ValueError
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    return time.fromisoformat(f"{hours:02}:{minute:0>2}:{second:0>2}{fraction}{zone}")
