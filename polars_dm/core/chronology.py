"""The check that an `order_by` column of strings sorts chronologically."""

import polars as pl

from polars_dm.core.errors import DataError

_MONTH_PATTERN, _DAY_PATTERN = "(0[1-9]|1[0-2])", r"[0-3]\d"
_TIME_PATTERN = r"[0-2]\d(:?\d\d(:?\d\d([.,]\d+)?)?)?"
_ZONE_PATTERN = r"( ?(Z|UTC|[-+]\d\d(:?\d\d)?))"
_DATE_TIME_PATTERN = rf"[-/.]?{_MONTH_PATTERN}[-/.]?{_DAY_PATTERN}([T ]?{_TIME_PATTERN})?"
_YEAR_FIRST_PATTERN = rf"^(1[6-9]|2\d)\d\d([-/. ]?([QH]\d|W\d\d|M?{_MONTH_PATTERN})|{_DATE_TIME_PATTERN})?$"
_TIME_OF_DAY_PATTERN = r"^[0-2]\d:\d\d(:\d\d(\.\d+)?)?$"
_COUNTER_PATTERN = r"^(\D+\d+|\d{1,5})$"


def check_chronological(operation: str, name: str, values: pl.Series) -> None:
    """Raise unless string `values` have one fixed-width format: year first, a time of day, or a padded counter."""
    if values.dtype != pl.String or not values.count():
        return
    values = values.drop_nulls().unique().sort()
    times, zones = values, values.str.extract(rf":\d\d(?:[.,]\d+)?{_ZONE_PATTERN}$")
    if zones.n_unique() == 1 and zones[0] is not None:
        times = values.str.strip_suffix(zones[0])
    formats = times.str.replace_all(r"\d", "0").unique().to_list()
    # A time may omit trailing fields, as `isoformat` omits zero microseconds.
    has_one_format = all(map(max(formats, key=len).startswith, formats))
    if has_one_format and any(
        times.str.contains(pattern).all() for pattern in (_YEAR_FIRST_PATTERN, _TIME_OF_DAY_PATTERN)
    ):
        return
    if len(formats) > 1 or not values.str.contains(_COUNTER_PATTERN).all():
        raise DataError(
            f"{operation}: order_by column {name!r} holds strings such as {values[0]!r}, whose alphabetical "
            "order may not be chronological. Parse it with str.to_date or str.to_datetime, or cast it to a "
            "numeric dtype or an Enum."
        )
