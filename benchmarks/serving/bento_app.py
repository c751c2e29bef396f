"""LightGBM behind BentoML. An async method spares it a trip to a thread."""

import os

import bentoml
import lightgbm
import numpy as np


@bentoml.service(workers=1, logging={"access": {"enabled": False}}, metrics={"enabled": False})
class Trees:
    def __init__(self):
        self.booster = lightgbm.Booster(model_file=os.environ["MODEL_FILE"])

    @bentoml.api
    async def predict(self, rows: list[list[float]]) -> dict:
        return {"predictions": self.booster.predict(np.array(rows), num_threads=1).tolist()}
