"""Times and windows as people write them. Dates become seconds in UTC, and numbers keep their own unit."""

import math
import re
from datetime import UTC, datetime

from constgnn_storage.errors import InvalidRequest

_UNITS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LATEST_SECONDS = 1e11
"""Some three thousand years from now. In milliseconds it is 1973."""


def seconds_of(text: str) -> float:
    """Of ISO 8601, which is in UTC unless it names a zone. Raises `ValueError` with the cause."""
    if not re.match(r"\d{4}([-/]\d\d[-/]\d\d|\d{4}T)", text := text.strip()):
        two_ways = re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d", text)
        cause = "could have its day or its month first" if two_ways else "is neither a date nor a number"
        raise ValueError(f"{cause}: write it as 2024-01-31 or 2024-01-31T09:30:00Z")
    try:
        moment = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
    except ValueError as error:
        raise ValueError(f"is no date and time in ISO 8601 ({error!s:.80})") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def window_of(given: float | str, clock: float | None = None) -> float:
    """A span such as 90d is in seconds, so it is refused where the `clock` shows that the times are not."""
    span = re.fullmatch(r"\s*([\d.]+)\s*([a-z]+)\s*", str(given).lower())
    try:
        window = float(span[1]) * _UNITS[span[2]] if span else float(given)
    except (KeyError, ValueError):
        window = math.nan
    if not 0 < window < math.inf:
        raise InvalidRequest(
            f"the window is {given!r:.80}: use a positive number in the times' own unit, or a span such as "
            f"90d, in {', '.join(_UNITS)}"
        )
    if span and clock is not None and (not window <= clock < _LATEST_SECONDS or _spells_a_date(clock)):
        raise InvalidRequest(
            f"the window {given} is {window:,.0f} seconds, but the latest time is {clock:.15g}, which does "
            "not look like seconds: give the window as a plain number, in the times' own unit"
        )
    return window


def _spells_a_date(time: float) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d", f"{time:.15g}"))
