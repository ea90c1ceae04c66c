"""Logs as one JSON object a line, on standard error. Escaping keeps a caller's text in its field."""

import json
import logging
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any


class JsonLines(logging.Formatter):
    """Members of the record's `fields`, given through `extra`, become members of the line."""

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        start = {"time": datetime.now(UTC).isoformat(), "level": record.levelname.lower()}
        return json.dumps({**start, "message": record.getMessage(), **fields})


def log_request(request_id: str, method: str, path: str, outcome: dict[str, Any], seconds: float) -> None:
    """Neither through `logging` nor through `json.dumps`, which would each cost as much as a row does."""
    second, part = divmod(time.time_ns() // 1000, 10**6)
    code = f', "code": {_quoted(outcome["code"])}' if "code" in outcome else ""
    line = (
        f'{{"time": "{_clock(second)}.{part:06}+00:00", "level": "info", "message": "request", '
        f'"request_id": {_quoted(request_id)}, "method": {_quoted(method)}, "path": {_quoted(path)}, '
        f'"status": {outcome["status"]}{code}, "seconds": {seconds:.6f}}}\n'
    )
    with suppress(OSError):  # a full disk must not fail the request
        sys.stderr.write(line)


@lru_cache(1)
def _clock(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


LOG_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"constgnn": {"level": "INFO"}, "uvicorn": {"level": "INFO"}},
}
