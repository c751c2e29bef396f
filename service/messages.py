"""The JSON that goes in and out. Requests are validated by these models; all of them document OpenAPI."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError

from treekiln.core.aliases import CategoryNumbers, Label, Output, Rounds
from treekiln.core.dialect import Dialect
from treekiln.core.errors import ParameterError, listing, quote, suggestion

MAX_FIELDS = 1000

Cell = float | str | bool | None
Row = SkipValidation[list[Cell] | dict[str, Cell]]  # The model's schema checks each cell, and names it in errors.
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Metrics = dict[str, dict[str, float]]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        if len(fields) > MAX_FIELDS:  # Each would become an error, many times its size.
            raise ParameterError(f"The request has {len(fields)} fields. The fields are {listing(cls.model_fields)}.")
        try:
            return cls.model_validate(dict(fields))
        except ValidationError as error:
            raise explain_invalid(error.errors(include_url=False), cls.model_fields) from None


def explain_invalid(problems: Sequence[Any], fields: Mapping[str, Any]) -> ParameterError:
    # A misspelt field is also a missing one, and the spelling is the better clue.
    problem = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    name = ".".join(str(part) for part in problem["loc"] if "[" not in str(part) and part != "str")
    if problem["type"] == "extra_forbidden":
        hint = suggestion(name, fields) or f" The fields are {listing(fields)}."
        return ParameterError(f"There is no field {quote(name)}.{hint}", name)
    if problem["type"] == "missing":
        cure = f"Add it: {fields[name].description}" if name in fields else "Add it."
        return ParameterError(f"The request has no `{name}`. {cure}", name)
    return ParameterError(f"`{name}` cannot be {quote(problem['input'])}. {problem['msg']}.", name)


class CategoryOption(Message):
    categories: CategoryNumbers | None = Field(None, description="What numbers in a column of text categories are.")


class ReadingOptions(Message, Dialect):
    @property
    def dialect(self) -> Dialect:
        return Dialect(**{name: getattr(self, name) for name in Dialect.model_fields})


class PredictOptions(CategoryOption, ReadingOptions):
    model: str = Field(description="a model's name, name:VERSION, name@ALIAS or name@latest.")
    output: Output = Field("value", description="Predictions or probabilities, raw scores, labels, or leaf numbers.")
    keep: list[str] | str | None = Field(None, description="Input columns to pass through to the reply: `id,name`.")


class PredictRequest(PredictOptions):
    rows: list[Row] = Field(description="a list of rows, each a list in the model's column order or an object by name.")


class UploadOptions(Message):
    promote: bool = Field(False, description="Make the new version live.")
    force: bool = Field(False, description="Promote even if the features or classes change.")


class TrainOptions(UploadOptions, ReadingOptions):
    name: str = Field(description="the name to store the model under.")
    target: str | None = Field(None, description="The column to predict. Only a LIBSVM file needs none.")
    wait: bool = Field(False, description="Answer only when the job has ended.")
    weight: str | None = Field(None, description="A column of row weights.")
    group: str | None = Field(None, description="A column of queries to rank within, or of groups to keep whole.")
    offset: str | None = Field(None, description="A column that is added to the raw score, also when predicting.")
    exposure: str | None = Field(None, description="A column that multiplies a predicted count or amount.")
    time: str | None = Field(None, description="A column of times. The last rows are held out.")
    init_model: str | None = Field(None, description="A stored model to add trees to, such as `churn:3`.")
    valid: str | None = Field(None, description="A column that is 1 or true in the rows to validate on.")
    categorical: list[str] | str | None = Field(None, description="Further columns to read as categories.")


class TrainingRows(Message):
    rows: list[Row] = Field(description="a list of rows, each an object by column name.")
    columns: list[str] | None = Field(None, description="The column names, if the rows are lists.")


class FileOptions(UploadOptions):
    rounds: Rounds | None = Field(None, description="Whether an early-stopped XGBoost model stops at its best round.")


class AliasRequest(Message):
    version: Annotated[int, Field(strict=True, ge=1, lt=10**9)] = Field(description="the version to point to.")
    force: bool = Field(False, description="Move the alias even if the features or classes change.")


class ErrorReply(BaseModel):
    error: str = Field(description="The cause and the cure.")
    code: str
    field: str | None = Field(None, description="The column or parameter at fault.")
    row: int | None = Field(None, description="The data row at fault, counted from 0.")


class _ModelReply(BaseModel):
    model: str
    version: int
    classes: list[Label] | None = None
    kept: dict[str, list[Cell]] | None = Field(None, description="The columns that `keep` names.")
    positive_class: Label | None = Field(None, description="The class whose probability a binary model gives.")


class PredictReply(_ModelReply):
    predictions: list[Label] | list[list[float]]
    labels: list[Label] | None = Field(None, description="Each row's most probable class.")


class Explanation(BaseModel):
    shap: dict[str, float | list[float]] = Field(description="By feature; a list, by class, for several outputs.")
    bias: float | list[float]
    values: dict[str, Cell] | None = Field(
        None, description="As understood: null if missing or unseen. Needs the API key."
    )


class ExplainReply(_ModelReply):
    explanations: list[Explanation]


class JobReply(BaseModel):
    id: str
    state: JobState
    name: str
    created: str
    progress: dict[str, Any] | None = Field(None, description="stage, round, max_rounds and valid_loss.")
    version: int | None = None
    live: int | None = Field(None, description="The version that was live when the job ended.")
    metrics: Metrics | None = Field(None, description="By split: train, and valid or holdout.")
    report: list[str] | None = Field(None, description="What training inferred, and any likely leak.")
    error: str | None = None
    code: str | None = None
    field: str | None = None
    row: int | None = None


class JobList(BaseModel):
    jobs: list[JobReply]


class VersionReply(BaseModel):
    """`GET /models/{ref}` adds the features, classes, parameters, curve, engine, versions and alias history."""

    model_config = ConfigDict(extra="allow")

    name: str
    version: int
    live: int
    latest: int
    aliases: dict[str, int]
    created: str
    task: str
    n_trees: int
    metrics: Metrics | None


class ModelList(BaseModel):
    models: list[VersionReply]


class DeleteReply(BaseModel):
    name: str
    deleted: list[int]
    live: int | None
