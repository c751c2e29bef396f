"""Score the columns on standard input with KServe's client: over v1, and over v2 in JSON and in binary."""

import asyncio
import json
import sys

import pandas as pd
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.utils.numpy_codec import from_np_dtype


async def main(url, model, frame):
    v1, v2 = (InferenceRESTClient(RESTConfig(protocol=protocol)) for protocol in ("v1", "v2"))
    for client in (v1, v2):
        assert await client.is_server_live(url)
        assert await client.is_model_ready(url, model)
    assert await v2.is_server_ready(url)
    frame = frame.astype({"fee": object}).where(frame.notna(), None)
    answers = [(await v1.infer(url, {"instances": frame.to_dict("records")}, model))["predictions"]]
    for is_binary in (False, True):
        inputs = []
        for name, column in frame.items():
            values = column.to_numpy(float if is_binary and name == "fee" else None)
            inputs.append(
                InferInput(
                    name, [len(values)], "FP64" if name == "fee" else from_np_dtype(values.dtype), values.tolist()
                )
            )
            if is_binary:
                inputs[-1].set_data_from_numpy(values)
        response = await v2.infer(url, InferRequest(model, inputs), model)
        answers.append(response.outputs[0].as_numpy().ravel().tolist())
    print(json.dumps(answers))


asyncio.run(main(*sys.argv[1:], pd.DataFrame(json.load(sys.stdin))))
