"""LightGBM behind FastAPI, written for speed: an async route, orjson both ways, and no validation."""

import os

import lightgbm
import numpy as np
import orjson
from fastapi import FastAPI, Request, Response

booster = lightgbm.Booster(model_file=os.environ["MODEL_FILE"])
app = FastAPI()


@app.post("/predict")
async def predict(request: Request):
    rows = np.array(orjson.loads(await request.body())["rows"], np.float64)
    reply = {"predictions": booster.predict(rows, num_threads=1)}
    return Response(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")
