"""The options that settle how a table is read, where the table itself leaves it open."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from treekiln.core.errors import ParameterError, listing, quote, suggestion

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]


class Dialect(BaseModel):
    """What is left unset is taken from the model or the table."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    delimiter: str | None = Field(None, pattern=r"^[\t !#-/:-@^-`|~]$", description="A CSV file's separator, or `tab`.")
    header: bool | None = Field(None, description="Whether the first row holds the column names: true or false.")
    decimal: DecimalMark | None = Field(None, description="The decimal mark. The other one groups thousands.")
    date_order: DateOrder | None = Field(None, description="The order of day, month and year in 01/02/2024.")
    empty_rows: Literal["skip", "score"] | None = Field(None, description="What to do with empty rows when predicting.")
    sheet: str | None = Field(None, description="The name of the sheet to read in an .xlsx file.")
    first_index: int | None = Field(None, ge=0, le=1, description="The number of a LIBSVM file's first feature.")

    @field_validator("delimiter", mode="before")
    @classmethod
    def _spell_tab(cls, delimiter: Any) -> Any:
        return "\t" if delimiter in ("tab", "\\t") else delimiter


UNSTATED = Dialect()


@dataclass(frozen=True)
class Described:
    """Any table or file, with the options to read it by."""

    data: Any
    dialect: Dialect


def parse_dialect(given: Mapping[str, Any]) -> Dialect:
    try:
        return Dialect.model_validate(given)
    except ValidationError as error:
        name, fields = str(error.errors()[0]["loc"][0]), Dialect.model_fields
        if name not in fields:
            hint = suggestion(name, fields) or f" The options for reading are {listing(fields)}."
            raise ParameterError(f"There is no option {quote(name)}.{hint}", name) from None
        problem = f"{name} cannot be {quote(given[name])}. {error.errors()[0]['msg']}."
        raise ParameterError(f"{problem} It means: {fields[name].description}", name) from None


def take_dialect(options: dict[str, Any]) -> Dialect:
    """Remove the options for reading from among others."""
    return parse_dialect({name: options.pop(name) for name in Dialect.model_fields if name in options})


def described(data: Any, dialect: Dialect) -> Any:
    return data if dialect is UNSTATED or dialect == UNSTATED else Described(data, dialect)


def undescribed(data: Any) -> tuple[Any, Dialect]:
    return (data.data, data.dialect) if isinstance(data, Described) else (data, UNSTATED)
