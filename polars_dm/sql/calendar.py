"""Parts of dates and times, by integer arithmetic on physical values, which is the same in every dialect."""

from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

from polars_dm.core.dtypes import get_physical_unit
from polars_dm.core.errors import ExportError
from polars_dm.sql.query import Query, SqlColumn

_SECONDS_PER_DAY = 86_400
_TRANSITION_YEARS = 1970, 2100


def divide_integers(query: Query, dividend: str, divisor: int) -> str:
    """The quotient of an integer, rounded down."""
    dividend = query.bind(dividend)
    exact = f"({dividend} - {take_remainder(query, dividend, divisor)})"
    return query.bind(
        query.dialect.call("({0} // {1})", exact, str(divisor), postgres="({0} / {1})", sqlite="({0} / {1})")
    )


def take_remainder(query: Query, dividend: str, divisor: int) -> str:
    """The non-negative remainder of an integer."""
    return query.dialect.call("((({0}) % {1} + {1}) % {1})", dividend, str(divisor))


@cache
def _list_utc_offsets(time_zone: str) -> list[tuple[int, int]]:
    """The offset in seconds before each transition within `_TRANSITION_YEARS`, with the transition's Unix time."""
    zone = ZoneInfo(time_zone)

    def get_offset(seconds: int) -> int:
        return (datetime.fromtimestamp(seconds, zone).utcoffset() or timedelta()) // timedelta(seconds=1)

    start, stop = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in _TRANSITION_YEARS)
    offsets = []
    for low, high in pairwise(range(start, stop, 5 * _SECONDS_PER_DAY)):
        if (offset := get_offset(low)) != get_offset(high):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if get_offset(middle) == offset else (low, middle)
            offsets.append((high, offset))
    return [*offsets, (stop, get_offset(stop))]


def _to_local_seconds(query: Query, column: SqlColumn, time_zone: str | None) -> str:
    unit, value = get_physical_unit(column.dtype), query.dialect.call("CAST({0} AS BIGINT)", column.sql)
    seconds = query.bind(f"{value} * {unit}") if unit >= 1 else divide_integers(query, value, unit.denominator)
    if time_zone is None:
        return seconds
    *transitions, (_, last_offset) = _list_utc_offsets(time_zone)
    cases = ((f"{seconds} < {instant}", query.format_literal(offset)) for instant, offset in transitions)
    return query.bind(f"{seconds} + {query.build_case(cases, query.format_literal(last_offset))}")


def _split_days(query: Query, days: str) -> tuple[str, str]:
    """The Gregorian year that starts on 1 March, and the day within it from 0."""
    # Each quotient counts quarter days: centuries of 36,524.25 days, then years of 365.25.
    quarters = query.bind(f"4 * ({days} + 719468) + 3")
    century_day = divide_integers(query, take_remainder(query, quarters, 146_097), 4)
    century_quarters = query.bind(f"4 * {century_day} + 3")
    year = f"100 * {divide_integers(query, quarters, 146_097)} + {divide_integers(query, century_quarters, 1_461)}"
    return query.bind(year), divide_integers(query, take_remainder(query, century_quarters, 1_461), 4)


def _extract_from_days(query: Query, days: str, part: str) -> str:
    weekday = f"({take_remainder(query, f'{days} + 3', 7)} + 1)"
    if part == "week":
        # An ISO week belongs to the year of its Thursday.
        ordinal = _extract_from_days(query, query.bind(f"{days} + 4 - {weekday}"), "ordinal_day")
        return divide_integers(query, f"{ordinal} + 6", 7)
    year, day = _split_days(query, days)
    months = divide_integers(query, f"5 * {day} + 2", 153)
    month = f"({take_remainder(query, f'{months} + 2', 12)} + 1)"
    cycle = [take_remainder(query, year, length) for length in (4, 100, 400)]
    is_leap = f"{cycle[0]} = 0 AND ({cycle[1]} <> 0 OR {cycle[2]} = 0)"
    parts = {
        "year": query.build_case([(f"{months} >= 10", f"{year} + 1")], year),
        "quarter": divide_integers(query, f"{month} + 2", 3),
        "month": month,
        "day": f"({day} - {divide_integers(query, f'153 * {months} + 2', 5)} + 1)",
        "weekday": weekday,
        "ordinal_day": query.build_case([(f"{months} >= 10", f"{day} - 305"), (is_leap, f"{day} + 61")], f"{day} + 60"),
    }
    if part not in parts:
        raise ExportError(f"the date part {part!r} has no SQL form")
    return parts[part]


def extract_part(query: Query, column: SqlColumn, part: str, time_zone: str | None = None) -> str:
    """The `part` that the Polars method of that name gives, in `time_zone` or else the column's own."""
    seconds = _to_local_seconds(query, column, time_zone or getattr(column.dtype, "time_zone", None))
    if period := {"hour": (3_600, 24), "minute": (60, 60), "second": (1, 60)}.get(part):
        return take_remainder(query, divide_integers(query, seconds, period[0]), period[1])
    return _extract_from_days(query, divide_integers(query, seconds, _SECONDS_PER_DAY), part)
