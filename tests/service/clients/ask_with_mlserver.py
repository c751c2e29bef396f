"""Score the columns on standard input with MLServer's codecs."""

import json
import sys
from urllib.request import urlopen

import pandas as pd
from mlserver.codecs import NumpyCodec, PandasCodec
from mlserver.types import InferenceResponse, MetadataModelResponse

url = "{}/v2/models/{}".format(*sys.argv[1:])
MetadataModelResponse(**json.load(urlopen(url)))
request = PandasCodec.encode_request(pd.DataFrame(json.load(sys.stdin)).astype({"plan": object}), use_bytes=False)
response = InferenceResponse(**json.load(urlopen(f"{url}/infer", request.model_dump_json().encode())))
print(json.dumps([NumpyCodec.decode_output(response.outputs[0]).ravel().tolist()]))
