import json
import re

import pytest

from treekiln.preview import Preview
from treekiln.service.insights import CurvesReply, DiagnosisReply, TrafficReply
from treekiln.service.messages import JobReply, ModelList, PredictReply, VersionReply
from treekiln.tree_view import TreeView


def try_example(http, method, path, media_type=None):
    """Send what the documentation page fills in."""
    operation = http.get("/openapi.json").json()["paths"][path][method]
    query = {}
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "path":
            path = path.replace(f"{{{parameter['name']}}}", str(parameter["schema"]["examples"][0]))
        elif "example" in parameter:
            query[parameter["name"]] = parameter["example"]
    body, headers = None, {}
    if media_type:
        body, headers = operation["requestBody"]["content"][media_type]["example"], {"content-type": media_type}
        body = body if isinstance(body, str) else json.dumps(body)
    return http.request(method, path, params=query, content=body, headers=headers).raise_for_status().json()


@pytest.mark.parametrize("media_type", ["application/json", "text/csv"])
def test_the_examples_work_and_replies_fit_their_schemas(http, media_type):
    assert "swagger" in http.get("/docs").text
    job = JobReply.model_validate(try_example(http, "post", "/train", media_type), extra="forbid")
    assert job.state == "succeeded"
    reply = PredictReply.model_validate(try_example(http, "post", "/predict", media_type), extra="forbid")
    assert reply.labels[0] == "yes"
    assert "example" in [model.name for model in ModelList.model_validate(try_example(http, "get", "/models")).models]
    assert VersionReply.model_validate(try_example(http, "get", "/models/{ref}")).task == "binary"
    assert try_example(http, "put", "/models/{name}/aliases/{alias}", "application/json")["live"] == 1
    CurvesReply.model_validate(http.get(f"/train/{job.id}/curves").json(), extra="forbid")
    for reply_type, *request in (
        (Preview, "post", "/tables/preview", "text/csv"),
        (DiagnosisReply, "post", "/models/{ref}/diagnosis", "text/csv"),
        (TreeView, "get", "/models/{ref}/trees/{tree}"),
        (TrafficReply, "get", "/traffic"),
    ):
        reply_type.model_validate(try_example(http, *request), extra="forbid")


def test_the_documentation_page_loads_nothing_from_outside_unchecked(http):
    outside = re.findall(r"<[^>]*//[^>]*>", http.get("/docs").text)
    assert len(outside) == 2
    assert all(re.search(r'@\d+\.\d+\.\d+/.* integrity="sha384-\S{64}" crossorigin', tag) for tag in outside)
