"""Parses a column of timestamps into epoch milliseconds."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import polars as pl
from dateutil import parser, tz

from mgat import clock
from mgat.errors import MgatError
from mgat.settings import ImportSettings

# Polars parses these formats 100 times faster than dateutil, which handles all other values.
_COMMON_FORMATS = (
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S%.f%#z",
    "%Y-%m-%dT%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f%#z",
    "%Y-%m-%d %H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f UTC",
    "%Y-%m-%d %H:%M:%S%.f %z UTC",
    "%Y-%m-%d %H:%M",
    "%Y-%m-%d",
)
_SHORT_DATE_PATTERN = r"^(?:[A-Za-z]+,? )?(\d{1,2})[./-] ?(\d{1,2})[./-] ?\d{2}"
_OFFSET_PATTERN = r"(:\d\d(?:\.\d+)? ?(?:[AP]M ?)?)(?:GMT|UTC)? ?([+-]\d[\d:]*)(?: \(?[A-Z].*)?$"
_MONTH_DAY = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_HOUR = r"([01]\d|2[0-3])"
# Parsed as epoch times, these would fall in 1970, the 2030s, 1976 and the 2600s.
_COMPACT_FORMATS = {
    rf"^(19|20)\d\d{_MONTH_DAY}$": "%Y%m%d",
    rf"^20[0-2]\d{_MONTH_DAY}{_HOUR}$": "%Y%m%d%H",
    rf"^20\d\d{_MONTH_DAY}{_HOUR}[0-5]\d$": "%Y%m%d%H%M",
    rf"^20\d\d{_MONTH_DAY}{_HOUR}[0-5]\d[0-5]\d$": "%Y%m%d%H%M%S",
}
_AMBIGUOUS_PATTERNS = {
    r"^[3-5]\d{4}([.,]\d+)?$": "a spreadsheet's day number. Say which with --time-format excel",
    r"^(0?[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])$": "a month and a day. Add the year to the column",
    rf"^\d\d{_MONTH_DAY}$": "a date. Say which with --time-format %y%m%d",
    r"^20\d\d(0[1-9]|1[0-2])$": "a year and a month. Say which with --time-format %Y%m",
}
_MAX_CONSECUTIVE_FAILURES = 2000
"""The number of consecutive distinct unparsable values above which the format is unknown."""
_EXCEL_EPOCH = -25_569 * clock.DAY
TIME_FORMAT_HINT = "Specify their format with --time-format, such as '%d.%m.%Y %H:%M'."
_MAX_TIMESTAMP_MS = 2.5e14
"""About the year 9900."""


class TimestampParser:
    """Parses the timestamps of one file, chunk by chunk. Unparsable values become null."""

    def __init__(self, source: str, settings: ImportSettings) -> None:
        self.source, self.format, self.date_order = (
            source,
            settings.time_format,
            settings.date_order,
        )
        self.is_first_chunk = True
        try:
            self.timezone = ZoneInfo(settings.timezone)
        except ZoneInfoNotFoundError, ValueError:
            raise MgatError(
                f"Unknown --timezone {settings.timezone!r}; try Europe/Berlin."
            ) from None

    def parse_column(
        self, values: pl.Series, line_numbers: pl.Series
    ) -> tuple[pl.Series, pl.Series]:
        """Return the timestamps, and a mask of the rows with a value. MySQL's zero date is no
        value."""
        if values.dtype == pl.Datetime:
            return self._to_epoch_millis(values), values.is_not_null()
        timestamps, has_value = self._parse_strings(values, line_numbers), values.is_not_null()
        if timestamps.null_count() > values.null_count():
            has_value &= ~values.str.starts_with("0000-00-00").fill_null(False)
        return timestamps, has_value

    def _parse_strings(self, values: pl.Series, line_numbers: pl.Series) -> pl.Series:
        if self.is_first_chunk and values.count():
            self.is_first_chunk = False
            self.format = self.format or self._detect_compact_format(values, line_numbers)
        if self.format not in (None, "epoch", "excel"):
            return self._parse_with_format(values, str(self.format))
        # Logs are sorted, so adjacent rows often have the same timestamp.
        run_ids = values.rle_id()
        run_starts = run_ids.ne_missing(run_ids.shift()).arg_true()
        values, line_numbers = values.gather(run_starts), line_numbers.gather(run_starts)
        timestamps = self._parse_numeric(values)
        for pattern in (*_COMMON_FORMATS, None):
            pending_indexes = (timestamps.is_null() & values.is_not_null()).arg_true()
            if not len(pending_indexes):
                break
            pending_values = values.gather(pending_indexes)
            if pattern is None:
                timestamps = timestamps.scatter(
                    pending_indexes,
                    self._parse_free_form(pending_values, line_numbers.gather(pending_indexes)),
                )
            elif self._apply_strptime(pending_values.head(100), pattern).is_not_null().any():
                has_full_year = pending_values.str.contains(r"^\d{4}-")  # %Y also matches 1-2-24.
                timestamps = timestamps.scatter(
                    pending_indexes,
                    self._apply_strptime(pending_values, pattern).set(~has_full_year, None),
                )
        return timestamps.gather(run_ids)

    def _detect_compact_format(self, values: pl.Series, line_numbers: pl.Series) -> str | None:
        """Return the format of all-digit dates, which would otherwise parse as epoch times."""
        has_value = values.is_not_null() & (values != "0")
        values, line_numbers = (
            values.filter(has_value).str.strip_suffix(".0"),
            line_numbers.filter(has_value),
        )
        if values.is_empty():
            return None
        for regex, pattern in _COMPACT_FORMATS.items():
            if values.str.contains(regex).mean() > 0.5:  # type: ignore[operator]
                return pattern
        for regex, hint in _AMBIGUOUS_PATTERNS.items():
            if values.str.contains(regex).all():
                raise MgatError(
                    f"{self.source} line {line_numbers[0]}: the time {values[0]} may be {hint}, or"
                    " give --time-format epoch."
                )
        return None

    def _parse_with_format(self, values: pl.Series, pattern: str) -> pl.Series:
        if not re.search("%[-_0]?[YyGFDsc+x]", pattern):
            raise MgatError(
                f"--time-format {pattern} has no year (%Y). Add the year to the column of"
                f" {self.source}, and to the pattern."
            )
        values, full_pattern = values.str.strip_suffix(".0"), pattern
        # Polars requires minutes with an hour, and a day with a month.
        for directives, required_directive, default in (("HI", "M", "00"), ("mbB", "d", "01")):
            if re.search(f"%-?[{directives}]", pattern) and not re.search(
                f"%-?[{required_directive}e]", pattern
            ):
                values, full_pattern = (
                    values + f" {default}",
                    f"{full_pattern} %{required_directive}",
                )
        try:
            return self._apply_strptime(values, full_pattern)
        except pl.exceptions.PolarsError as error:
            raise MgatError(f"--time-format {pattern} cannot be used: {error}") from error

    def _parse_numeric(self, values: pl.Series) -> pl.Series:
        if self.format == "excel" or values.head(100).str.contains(r"^\d+,\d+$").any():
            values = values.str.replace(",", ".", literal=True)
        numbers = values.cast(pl.Float64, strict=False)
        if numbers.is_null().all():
            return pl.repeat(None, len(values), dtype=pl.Int64, eager=True)
        number = pl.lit(numbers)
        if self.format == "excel":
            days = pl.select((number * 86_400).round() * 1000 + _EXCEL_EPOCH).to_series()
            return self._to_epoch_millis(days.cast(pl.Int64, strict=False).cast(pl.Datetime("ms")))
        # Seconds, milliseconds, microseconds or nanoseconds: only one gives a date in 1973-5138.
        magnitude = number.abs()
        millis = (
            pl.when(magnitude < 1e11)
            .then((number * 1000).round())
            .when(magnitude < 1e14)
            .then(number)
            .when(magnitude < 1e17)
            .then(number / 1e3)
            .otherwise((number + 512) / 1e6)
        )
        return pl.select(
            pl.when(millis.abs() < _MAX_TIMESTAMP_MS).then(millis).cast(pl.Int64)
        ).to_series()

    def _apply_strptime(self, values: pl.Series, pattern: str) -> pl.Series:
        zone = "UTC" if pattern.endswith("UTC") else None
        return self._to_epoch_millis(
            values.str.to_datetime(
                pattern, time_unit="ms", time_zone=zone, strict=False, cache=False
            )
        )

    def _to_epoch_millis(self, timestamps: pl.Series) -> pl.Series:
        if timestamps.dtype.time_zone is not None or self.timezone.key == "UTC":  # type: ignore[attr-defined]
            return timestamps.dt.epoch("ms")
        localized_times = timestamps.dt.replace_time_zone(
            self.timezone.key, ambiguous="earliest", non_existent="null"
        )
        return localized_times.dt.epoch("ms")

    def _parse_free_form(self, values: pl.Series, line_numbers: pl.Series) -> pl.Series:
        self._infer_date_order(values, line_numbers)
        # dateutil inverts the sign in GMT+0100, and rejects a zone name after an offset.
        values = values.str.replace(_OFFSET_PATTERN, "${1}${2}")
        millis_by_text, failure_count = {}, 0
        for text in values.unique(maintain_order=True):
            millis_by_text[text] = self._parse_value(text)
            failure_count = failure_count + 1 if millis_by_text[text] is None else 0
            if failure_count > _MAX_CONSECUTIVE_FAILURES:
                raise MgatError(
                    f"{self.source}: times such as {text[:40]!r} cannot be read. {TIME_FORMAT_HINT}"
                )
        return values.replace_strict(millis_by_text, return_dtype=pl.Int64)

    def _parse_value(self, text: str) -> int | None:
        day_first = self.date_order == "day-first" and bool(re.match(_SHORT_DATE_PATTERN, text))
        try:
            # dateutil fills missing fields from `default`. Parsing with two defaults detects that.
            first, second = (
                parser.parse(
                    text[:100], default=default, dayfirst=day_first, tzinfos=self._resolve_timezone
                )
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
            )
            return clock.to_millis(first) if first == second else None
        except ValueError, OverflowError:
            return None

    def _resolve_timezone(self, name: str | None, offset: int | None) -> ZoneInfo | tz.tzoffset:
        if offset is None and name is not None:
            raise ValueError(f"{name} is an ambiguous time zone abbreviation")
        return self.timezone if offset is None else tz.tzoffset(name, offset)

    def _infer_date_order(self, values: pl.Series, line_numbers: pl.Series) -> None:
        first, second = (
            values.str.extract(_SHORT_DATE_PATTERN, group).cast(pl.Int32) for group in (1, 2)
        )
        masks_by_order = {
            "day-first": (first > 12) & (second <= 12),
            "month-first": (second > 12) & (first <= 12),
        }
        for order, mask in masks_by_order.items():
            if mask.any():
                if self.date_order not in (None, order):
                    index = mask.arg_true()[0]
                    raise MgatError(
                        f"{self.source} line {line_numbers[index]}: {values[index]!r} is {order},"
                        " but the file's"
                        f" dates are {self.date_order}. Check --date-order, or correct the file."
                    )
                self.date_order = order  # type: ignore[assignment]
        if self.date_order is None and (is_ambiguous := (first != second) & (first <= 12)).any():
            index = is_ambiguous.arg_true()[0]
            raise MgatError(
                f"{self.source} line {line_numbers[index]}:"
                f" is {values[index]!r} day first or month first?"
                " Say which with --date-order day-first or --date-order month-first."
            )
