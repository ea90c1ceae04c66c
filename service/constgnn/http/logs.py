"""Logs as one JSON object a line, on standard error. Escaping keeps a caller's text in its field."""

import json
import logging
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any


def _line(level: str, message: str, fields: dict[str, Any]) -> str:
    return json.dumps({"time": datetime.now(UTC).isoformat(), "level": level, "message": message, **fields})


class JsonLines(logging.Formatter):
    """Members of the record's `fields`, given through `extra`, become members of the line."""

    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return _line(record.levelname.lower(), record.getMessage(), fields)


def log_request(fields: dict[str, Any]) -> None:
    """Not through `logging`, whose record would cost a good share of a cheap answer."""
    with suppress(OSError):  # a full disk must not fail the request
        sys.stderr.write(_line("info", "request", fields) + "\n")


LOG_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"constgnn": {"level": "INFO"}, "uvicorn": {"level": "INFO"}},
}
