"""The server's settings. Each is a `TREEKILN_*` variable and, unless excluded, an option of `treekiln serve`."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from treekiln.core.errors import ParameterError, quote

DEFAULT_PORT = 8000
MIB = 1 << 20


class Settings(BaseModel):
    """Not pydantic-settings', which would add a tenth of a second to the start of every command."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on. Beyond loopback, needs a key.")
    port: int = Field(DEFAULT_PORT, ge=0, le=65535, description="The port to listen on; 0 takes a free one.")
    store: Path = Field(Path("treekiln-store"), description="The folder that keeps the models.")
    workers: int = Field(1, ge=1, le=256, description="Processes that answer requests.")
    read_only: bool = Field(False, description="Follow a store that another server writes.")
    keep_versions: int | None = Field(None, ge=1, description="Delete a model's older versions beyond so many.")

    api_key_file: Path | None = Field(None, description="A file that holds the API key.")
    predict_key_file: Path | None = Field(None, description="A file that holds a key that can only predict.")
    open_predictions: bool = Field(False, description="Let anyone predict without a key.")

    max_request_mb: int = Field(64, ge=1, description="The largest JSON body or table to predict on, in MiB.")
    max_upload_mb: int = Field(2048, ge=1, description="The largest training table, in MiB.")
    max_model_mb: int = Field(256, ge=1, description="The largest model file, in MiB.")
    max_job_mb: int | None = Field(None, ge=1, description="Memory for a training job. Unset, what is free.")
    cluster: str | None = Field(None, description="The address of a Dask scheduler on which to run training jobs.")
    max_queued_jobs: int = Field(16, ge=1, description="Unfinished training jobs, at most.")
    max_pending: int = Field(64, ge=1, description="Large requests in progress in one process, at most.")

    invocations: Literal["mlflow", "sagemaker"] | None = Field(None, description="Whose CSV /invocations speaks.")
    invocations_model: str | None = Field(None, description="The model behind /invocations, if there are several.")
    protocol_output: Literal["value", "label"] = Field("value", description="What other protocols call a prediction.")

    log_format: Literal["auto", "json", "text"] = Field("auto", description="`auto` is text only on a terminal.")
    access_log: bool = Field(False, description="Log every prediction, not only refusals and changes.")

    # These have no option, because command lines are public.
    api_key: str | None = Field(None, repr=False, exclude=True)
    predict_key: str | None = Field(None, repr=False, exclude=True)

    @field_validator("port", mode="before")
    @classmethod
    def _ignore_service_link(cls, port: Any) -> Any:
        """Kubernetes sets TREEKILN_PORT=tcp://... in every pod beside a Service named treekiln."""
        return DEFAULT_PORT if isinstance(port, str) and port.startswith("tcp://") else port


def read_settings(options: dict[str, Any]) -> Settings:
    """Options override variables. None leaves an option unset, as being empty does a variable."""
    variables = {name.lower(): value for name, value in os.environ.items() if value}
    given: dict[str, Any] = {name: variables.get(f"treekiln_{name}") for name in Settings.model_fields}
    try:
        return Settings(**{name: value for name, value in (*given.items(), *options.items()) if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        spellings = f"--{name.replace('_', '-')} (TREEKILN_{name.upper()})"
        raise ParameterError(f"{spellings} cannot be {quote(problem['input'])}. {problem['msg']}.", name) from None
