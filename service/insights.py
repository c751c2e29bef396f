"""The replies of the routes that look into jobs, models and traffic, as OpenAPI documents them."""

from pydantic import BaseModel, Field


class StageCurve(BaseModel):
    stage: str
    rounds: list[int] = Field(description="Every round at first, and ever fewer later.")
    train_loss: list[float | None] = Field(description="The early-stopping metric on a sample of the training rows.")
    valid_loss: list[float | None] = Field(description="null where no rows are held out.")


class CurvesReply(BaseModel):
    curves: list[StageCurve]


class ReliabilityBin(BaseModel):
    low: float
    high: float
    n_rows: int
    share: float
    predicted: float = Field(description="The mean probability: of the likeliest class, if there are over two.")
    observed: float


class ResidualBand(BaseModel):
    n_rows: int
    predicted: float = Field(description="The mean prediction.")
    low: float = Field(description="The 10th percentile of target minus prediction.")
    median: float
    high: float = Field(description="The 90th.")


class DiagnosisReply(BaseModel):
    n_rows: int = Field(description="The rows that were looked at.")
    metrics: dict[str, float | None]
    reliability: list[ReliabilityBin] | None = Field(None, description="For a classifier.")
    residuals: list[ResidualBand] | None = Field(None, description="For a regressor.")


class ModelTraffic(BaseModel):
    name: str | None = Field(description="null stands for the requests that named no stored model.")
    statuses: dict[str, int] = Field(description="Requests by HTTP status.")
    n_rows: int
    buckets: list[int] = Field(description="Requests that took up to each bound and over the last, not cumulated.")


class TrafficReply(BaseModel):
    clock_s: float = Field(description="Only differences between two replies have a meaning.")
    bounds_s: list[float]
    models: list[ModelTraffic]
