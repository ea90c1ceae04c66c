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

    home: Path = Field(
        default_factory=lambda: user_data_path("constgnn"),
        description="The folder of the models, the embedded store and ledgers. Default: your data folder.",
    )
    store: str | None = Field(  # its URL may hold a password
        None, repr=False, description="The URL of a Redis or Neo4j store. Default: the embedded store."
    )
    device: str = Field("auto", description="Where to compute: `auto`, `cpu`, `cuda` or `cuda:N`.")
    threads: PositiveInt = Field(
        default_factory=lambda: min(os.cpu_count() or 1, 4),
        description="How many threads of a process share a large batch. Default: the cores, but at most 4.",
    )
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on. 0 picks a free one.")
    workers: PositiveInt = Field(1, description="How many processes answer requests. It must be 1 on a GPU.")
    max_queries: PositiveInt = Field(
        10**7, description="The most queries for one answer. A request may lower it."
    )
    max_batch: PositiveInt = Field(
        4096, description="The most nodes or edges that one request may ask about."
    )
    max_scan: PositiveInt | None = Field(
        None,
        description="The most candidates in one `/score`. Default: 100,000, or two million for a top set "
        "from an index on the embedded store.",
    )
    max_body_bytes: PositiveInt = Field(8 << 20, description="A larger body gets a 413 before it is parsed.")
    queue_size: PositiveInt = Field(
        1024, description="How many requests may wait. The lane for costly ones holds a sixteenth as many."
    )
    timeout_seconds: float = Field(
        30,
        gt=0,
        allow_inf_nan=False,
        description="The deadline of a read, which the header `Request-Timeout: SECONDS` may shorten. A "
        "request's headers must arrive within this time, and then so must its body.",
    )
    read_keys: str = Field("", repr=False, description="The keys that may read, separated by commas.")
    write_keys: str = Field("", repr=False, description="The keys that may also change graphs.")
    allow_no_keys: bool = Field(False, description="Whether to listen beyond loopback without any key.")
    allowed_hosts: str = Field(
        "",
        pattern=r"^[^/*]*$",  # names, not URLs or patterns
        description="The host names under which a server without keys may be reached, separated by commas.",
    )
    rebuild_indexes: bool = Field(True, description="Whether an outdated index is built again automatically.")
    log_requests: bool = Field(True, description="Whether each request gets a line in the log.")
    audit_share: float = Field(0.01, ge=0, le=1, description="The share of embeddings to recompute exactly.")
    audit_max_queries: PositiveInt = Field(10**7, description="The most queries for one such audit.")
    audit_queries_per_second: PositiveInt = Field(10**6, description="What audits may spend on average.")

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
