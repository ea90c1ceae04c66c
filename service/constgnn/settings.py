"""Settings. Each is a `CONSTGNN_*` variable, and a command-line option overrides it."""

import os
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from pydantic import Field, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from constgnn_storage.errors import InvalidRequest

PREFIX = "CONSTGNN_"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    home: Path = Field(default_factory=lambda: user_data_path("constgnn"))
    store: str | None = Field(None, repr=False)  # its URL may hold a password
    device: str = "auto"
    threads: PositiveInt = min(os.cpu_count() or 1, 4)
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: PositiveInt = 1
    max_queries: PositiveInt = 10**7
    max_batch: PositiveInt = 4096
    max_scan: PositiveInt | None = None
    max_body_bytes: PositiveInt = 8 << 20
    queue_size: PositiveInt = 1024
    timeout_seconds: float = Field(30, gt=0, allow_inf_nan=False)
    read_keys: str = Field("", repr=False)
    write_keys: str = Field("", repr=False)
    allow_no_keys: bool = False
    allowed_hosts: str = Field("", pattern=r"^[^/*]*$")  # names, not URLs or patterns
    rebuild_indexes: bool = True
    log_requests: bool = True
    audit_share: float = Field(0.01, ge=0, le=1)
    audit_max_queries: PositiveInt = 10**7
    audit_queries_per_second: PositiveInt = 10**6

    def environment(self) -> dict[str, str]:
        """These settings as variables, for a child process."""
        values = self.model_dump(exclude_none=True)
        return {PREFIX + name.upper(): str(value) for name, value in values.items()}


def read_settings(**options: Any) -> Settings:
    """Options that are None were not given."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InvalidRequest(
            f"setting {name} ({PREFIX}{name.upper()}) is {first['input']!r}: {first['msg']}"
        ) from None
