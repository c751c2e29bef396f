"""The server's settings. Each is an option of `treekiln serve` and a `TREEKILN_*` variable."""

from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from treekiln.core.errors import ParameterError, quote

DEFAULT_PORT = 8000


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TREEKILN_", env_ignore_empty=True, frozen=True)

    host: str = Field(
        "127.0.0.1", min_length=1, description="The address to listen on. Beyond loopback, a key is needed."
    )
    port: int = Field(DEFAULT_PORT, ge=0, le=65535, description="The port to listen on; 0 takes a free one.")
    store: Path = Field(Path("treekiln-store"), description="The folder that keeps the models.")
    api_key_file: Path | None = Field(None, description="A file that holds the API key.")
    max_request_mb: int = Field(64, ge=1, description="The largest JSON body or table to predict on, in MiB.")
    max_upload_mb: int = Field(2048, ge=1, description="The largest training table or model file, in MiB.")
    max_queued_jobs: int = Field(16, ge=1, description="Unfinished training jobs, at most.")
    api_key: str | None = Field(None, repr=False, exclude=True)  # No option: command lines are public.

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: Any) -> Any:
        """Kubernetes sets TREEKILN_PORT=tcp://... in every pod beside a Service named treekiln."""
        return DEFAULT_PORT if isinstance(port, str) and port.startswith("tcp://") else port


def read_settings(options: dict[str, Any]) -> Settings:
    """Options override variables. None leaves an option unset."""
    try:
        return Settings(**{name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        spellings = f"--{name.replace('_', '-')} (TREEKILN_{name.upper()})"
        raise ParameterError(f"{spellings} cannot be {quote(problem['input'])}. {problem['msg']}.", name) from None
