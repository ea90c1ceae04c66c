"""Errors as RFC 9457 problem documents. This is the one table from error codes to HTTP statuses."""

from http import HTTPStatus
from typing import Any

from constgnn_storage.errors import BudgetExceeded, ConstgnnError

_STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "unknown_node": 404,
    "unknown_graph": 404,
    "unknown_model": 404,
    "upload_timeout": 408,
    "too_large": 413,
    "invalid_request": 422,
    "budget_exceeded": 422,
    "not_approximable": 422,
    "not_estimable": 422,
    "overloaded": 429,
    "postponed": 429,
    "unavailable": 503,
    "deadline_exceeded": 503,
}


CODES = tuple(code for code in _STATUS if code != "postponed")
STATUSES = sorted(set(_STATUS.values()))


def codes_of(status: int) -> list[str]:
    return [code for code in CODES if _STATUS[code] == status]


class Unauthorized(ConstgnnError):
    code = "unauthorized"


class Forbidden(ConstgnnError):
    code = "forbidden"


class UploadTimeout(ConstgnnError):
    code = "upload_timeout"


class DeadlineExceeded(ConstgnnError):
    code = "deadline_exceeded"


def problem(error: ConstgnnError, **members: Any) -> dict[str, Any]:
    if isinstance(error, BudgetExceeded):
        members["smallest_epsilon"] = error.smallest_epsilon
    return document(_STATUS[error.code], error.code, str(error)) | members


def document(status: int, code: str, detail: str) -> dict[str, Any]:
    title = HTTPStatus(status).phrase
    return {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail}
