"""graphpress serve, from the runtime's wheel, against real clients."""

import contextlib
import gzip
import json
import math
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import requests
import tensorflow as tf
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

import graphpress
from support import DATA, FIXTURES, assert_refused, examples, small_keras_model

ROWS, COUNTS = [[1.5, -2.0], [0.1, 3.0]], [2, 3]
SCALED = (np.float32(ROWS) * np.float32(COUNTS)[:, None]).tolist()


class Server:
    def __init__(self, process):
        self.process, line = process, process.stderr.readline()
        assert line.startswith("Serving http://"), line + process.stderr.read()
        self.predict_url = line.split()[1]
        self.url = self.predict_url.partition("/v1")[0]
        self.port = int(self.url.rpartition(":")[2])

    def get(self, path):
        return requests.get(self.url + path, timeout=60)

    def post(self, path, body, **headers):
        """Like `curl -d`, it does not say that the body is JSON."""
        data = json.dumps(body) if isinstance(body, dict | list) else body
        return requests.post(self.url + path, data, headers=headers, timeout=60)

    def answer(self, path, body, **headers):
        response = self.post(path, body, **headers)
        assert response.status_code == 200, response.text
        assert response.headers["content-type"] == "application/json"
        return response.json()


@contextlib.contextmanager
def started(environment, *words):
    command = ["graphpress", "serve", "--port=0", *map(str, words)]
    options = {"env": environment.variables, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            yield Server(process)
            assert process.poll() is None
        finally:
            process.terminate()
        assert process.stderr.read() == ""
        assert process.wait() == 128 + signal.SIGTERM


@pytest.fixture(scope="module")
def server(serving, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    rows, counts = tf.TensorSpec([None, 2], name="rows"), tf.TensorSpec([None], tf.int32, "counts")

    def scale(rows, counts):
        return {"scaled": rows * tf.cast(counts, tf.float32)[:, None], "next": counts + 1}

    signatures = {
        "serving_default": tf.function(scale, [rows, counts]),
        "log": tf.function(lambda rows: {"log": tf.math.log(rows)}, [rows]),
        "total": tf.function(lambda rows: {"total": tf.reduce_sum(rows)}, [rows]),
        "text": tf.function(lambda rows: {"text": tf.as_string(rows)}, [rows]),
    }
    tf.saved_model.save(tf.Module(), folder / "source", signatures)
    shutil.copytree(FIXTURES / "saved_model_1", folder / "scale/9")
    graphpress.load(folder / "source").save(folder / "scale/10")
    with started(serving, folder / "scale", "--max_body_mb=1") as running:
        yield running


PREDICT, INFER = "/v1/models/scale:predict", "/v2/models/scale/infer"
COLUMNS = {"inputs": {"rows": ROWS, "counts": COUNTS}}


def tensors(**changes):
    rows = {"name": "rows", "datatype": "FP32", "shape": [2, 2], "data": ROWS}
    counts = {"name": "counts", "datatype": "INT32", "shape": [2], "data": COUNTS}
    return {"inputs": [rows, counts | changes]}


def test_tensorflow_servings_rows_and_columns(server):
    instances = [{"rows": row, "counts": n} for row, n in zip(ROWS, COUNTS, strict=True)]
    rows = server.answer(PREDICT, {"instances": instances})["predictions"]
    assert [row["next"] for row in rows] == [3, 4]
    assert np.float32([row["scaled"] for row in rows]).tolist() == SCALED
    for path in (PREDICT, "/v1/models/scale/versions/10:predict"):
        outputs = server.answer(path, COLUMNS | {"signature_name": "serving_default"})["outputs"]
        assert (np.float32(outputs["scaled"]).tolist(), outputs["next"]) == (SCALED, [3, 4])
    total = {"signature_name": "total", "inputs": [[1, 2], [3, 4]]}
    assert server.answer(PREDICT, total) == {"outputs": 10}


def test_nan_and_infinity_cross_in_both_directions(server):
    request = {"signature_name": "log", "instances": [[0, math.inf], [math.nan, 1]]}
    results = server.answer(PREDICT, request)["predictions"]
    np.testing.assert_equal(results, [[-math.inf, math.inf], [math.nan, 0]])


@given(st.lists(st.floats(width=32), min_size=2, max_size=2))
def test_floats_come_back_with_every_bit(server, row):
    row = [x if not 0 < abs(x) < 1e-37 else 0.0 for x in row]  # The engine flushes denormals.
    outputs = server.answer(PREDICT, {"inputs": {"rows": [row], "counts": [1]}})["outputs"]
    np.testing.assert_array_equal(np.float32(outputs["scaled"]), np.float32([row]))


def test_a_body_may_be_compressed_or_have_a_byte_order_mark(server):
    expected, text = server.answer(PREDICT, COLUMNS), json.dumps(COLUMNS)
    compressed = gzip.compress(text.encode())
    assert server.answer(PREDICT, compressed, **{"content-encoding": "gzip"}) == expected
    for encoding in ("utf-8-sig", "utf-16"):
        assert server.answer(PREDICT, text.encode(encoding)) == expected


def test_status_metadata_health_and_metrics(server):
    (status,) = server.get("/v1/models/scale").json()["model_version_status"]
    assert (status["version"], status["state"]) == ("10", "AVAILABLE")
    listed = server.get("/v1/models/scale/metadata").json()["metadata"]["signature_def"]
    signature = json_format.ParseDict(listed["signature_def"]["serving_default"], SignatureDef())
    assert tf.as_dtype(signature.inputs["counts"].dtype) == tf.int32
    assert tf.TensorShape(signature.outputs["scaled"].tensor_shape) == [None, 2]
    for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/scale/versions/10/ready"):
        assert server.get(path).status_code == 200

    def count():
        line = server.get("/metrics").text.partition('predict_seconds_count{model_name="scale"}')
        return float(line[2].split()[0])

    server.answer(PREDICT, COLUMNS)
    before = count()
    server.answer(INFER, tensors())
    assert count() == before + 1


def test_tritons_client_with_json_and_binary_data(server, serving):
    script = f"""
import numpy as np, tritonclient.http as http
client = http.InferenceServerClient("127.0.0.1:{server.port}")
assert client.is_server_ready() and client.is_model_ready("scale")
outputs = client.get_model_metadata("scale")["outputs"]
assert dict(name="scaled", datatype="FP32", shape=[-1, 2]) in outputs, outputs
for binary in (False, True):
    inputs = [http.InferInput("rows", [2, 2], "FP32"), http.InferInput("counts", [2], "INT32")]
    inputs[0].set_data_from_numpy(np.float32({ROWS}), binary)
    inputs[1].set_data_from_numpy(np.int32({COUNTS}), binary)
    result = client.infer("scale", inputs, request_id="a", request_compression_algorithm="deflate")
    assert result.as_numpy("next").tolist() == [3, 4] and result.get_response()["id"] == "a"
    result = client.infer("scale", inputs, "10", [http.InferRequestedOutput("scaled", binary)])
    assert result.as_numpy("next") is None
    print(result.as_numpy("scaled").tolist())"""
    assert serving.python(script).splitlines() == [str(SCALED)] * 2


def test_kserves_client_with_both_protocols(server, serving):
    script = f"""
import asyncio, kserve
async def main():
    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v1"))
    assert await client.is_model_ready("{server.url}", "scale")
    print((await client.infer("{server.url}", {COLUMNS}, "scale"))["outputs"]["next"])
    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
    inputs = [kserve.InferInput(**each) for each in {tensors()["inputs"]}]
    result = await client.infer("{server.url}", kserve.InferRequest("scale", inputs), "scale")
    print(result.get_output_by_name("next").as_numpy().tolist())
asyncio.run(main())"""
    assert serving.python(script).splitlines() == ["[3, 4]"] * 2


def test_many_clients_get_their_own_answers(server):
    def call(count):
        return server.answer(INFER, tensors(data=[count, 0]))["outputs"]

    with ThreadPoolExecutor(8) as pool:
        for count, outputs in enumerate(pool.map(call, range(200))):
            assert [each["data"] for each in outputs if each["name"] == "next"] == [[count + 1, 1]]


def columns(**changes):
    return {"inputs": COLUMNS["inputs"] | changes}


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        (PREDICT, b"{", 400, "not JSON"),
        (PREDICT, b"[" * 100_000, 400, "not JSON"),
        (PREDICT, [1], 400, "JSON object"),
        (PREDICT, {}, 400, '"instances"'),
        (PREDICT, {"instances": []}, 400, "at least one row"),
        (PREDICT, {"instances": ROWS}, 400, "'counts'"),
        (PREDICT, {"instances": [{"rows": [1, 2]}, 3]}, 400, "instance 1"),
        (PREDICT, {"instances": ROWS, "signature_name": "total"}, 400, 'send "inputs"'),
        (PREDICT, {"instances": ROWS, "signature_name": "text"}, 400, "AsString"),
        (PREDICT, {"instances": ROWS, "signature_name": "lg"}, 400, "no signature 'lg'"),
        (PREDICT, columns(other=1), 400, "'other'"),
        (PREDICT, columns(rows=[1, 2]), 400, "'rows' has shape"),
        (PREDICT, columns(rows=[[1, 2], [3]]), 400, "'rows'"),
        (PREDICT, columns(rows=[["1", "2"]] * 2), 400, "'rows' is float32"),
        (PREDICT, columns(rows=[[None, 2]] * 2), 400, "'rows' is float32"),
        (PREDICT, columns(counts=[1.5, 2]), 400, "'counts' is int32"),
        (PREDICT, columns(counts=[2**31, 2]), 400, "'counts' is int32"),
        (PREDICT, columns(counts=[1, 2, 3]), 400, "does not run on inputs of shape"),
        (PREDICT, b" " * 1_000_001, 413, "over 1 MB"),
        (INFER, {"inputs": [{"name": "rows"}]}, 400, "inputs.0.datatype"),
        (INFER, tensors(name="rows"), 400, "'counts'"),
        (INFER, tensors(datatype="FP32"), 400, "is INT32, not FP32"),
        (INFER, tensors(data=[1.5, 2]), 400, "not INT32"),
        (INFER, tensors(data=None), 400, 'either "data"'),
        (INFER, tensors(shape=[3]), 400, "has shape [3]"),
        (INFER, tensors(shape=[-1]), 400, "inputs.1.shape.0"),
        (INFER, tensors(shape=[0, *[2**30] * 9], data=[]), 400, "too large"),
        (INFER, tensors(data=None, parameters={"binary_data_size": 8}), 400, "8 bytes"),
        (INFER, tensors(parameters={"shared_memory_region": "a"}), 400, "shared memory"),
        (INFER, tensors() | {"outputs": [{"name": "nxt"}]}, 400, "no output 'nxt'"),
        ("/v1/models/other:predict", COLUMNS, 404, "name is 'scale'"),
        ("/v2/models/scale/versions/9/infer", tensors(), 404, "version is '10'"),
        ("/v2/repository/models/scale/unload", {}, 404, "post to"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_gets_a_reason_and_the_server_lives_on(server, path, body, status, message):
    response = server.post(path, body)
    assert response.status_code == status and message in response.json()["error"]
    assert server.answer(PREDICT, COLUMNS)["outputs"]["next"] == [3, 4]


def test_the_limit_holds_for_chunks_and_for_what_is_decompressed(server):
    assert server.post(PREDICT, iter([b" " * 100_000] * 11)).status_code == 413
    small = gzip.compress(b" " * 50_000_000)
    assert server.post(PREDICT, small, **{"content-encoding": "gzip"}).status_code == 413


def test_a_client_may_hang_up_in_the_middle_of_its_body(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        start = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{{"
        connection.sendall(start.encode())
    server.answer(PREDICT, COLUMNS)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("rows"), inner),
    max_leaves=8,
)


@given(st.sampled_from(["name", "datatype", "shape", "data", "parameters"]), VALUES)
def test_no_json_gives_a_servers_error(server, field, value):
    for path, body in [
        (INFER, tensors(**{field: value})),
        (INFER, tensors() | {"outputs": value}),
        (PREDICT, columns(counts=value)),
        (PREDICT, {"instances": value, "signature_name": "log"}),
        (PREDICT, COLUMNS | {"signature_name": value}),
    ]:
        assert server.post(path, body).status_code in (200, 400)


def test_it_listens_only_on_the_loopback_address(server):
    opened = {str(link.readlink()) for link in Path(f"/proc/{server.process.pid}/fd").iterdir()}
    tables = (Path(f"/proc/{server.process.pid}/net/{name}") for name in ("tcp", "tcp6"))
    rows = [row.split() for x in tables if x.exists() for row in x.read_text().splitlines()[1:]]
    listening = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in opened]
    assert listening == [f"0100007F:{server.port:04X}"]


def test_the_manuals_clients_get_the_runtimes_bytes(serving):
    graphpress.load(small_keras_model()).quantize(DATA).save("small")
    np.save("images.npy", DATA)
    with started(serving, "small") as server:
        for heading in ("TensorFlow Serving's API", "The Open Inference Protocol"):
            script = examples("docs/serving.md", heading=heading).replace("8501", str(server.port))
            start = "import numpy as np\nimages = np.load('images.npy')\n"
            serving.python(f"{start}{script}np.save('scores.npy', np.float32(scores))")
            expected = graphpress.load_graph("small")(DATA)
            np.testing.assert_array_equal(np.load("scores.npy"), expected)


def test_state_is_shared_among_clients_only_on_request(serving):
    module = tf.Module()
    module.total = tf.Variable([0.0])
    add = tf.function(lambda x: {"total": module.total.assign_add(x)}, [tf.TensorSpec([1])])
    tf.saved_model.save(module, "source", add)
    graphpress.load("source").save("sum.pb")
    assert_refused(serving.run("graphpress", "serve", "sum.pb", "--port=0"), "--share_state")
    with started(serving, "sum.pb", "--share_state") as server:
        answers = [server.answer("/v1/models/sum:predict", {"inputs": [2]}) for _ in range(2)]
        assert answers == [{"outputs": [2]}, {"outputs": [4]}]


def test_a_port_in_use_and_a_missing_model_are_refused(server, serving):
    model = FIXTURES / "saved_model_1"
    assert_refused(serving.run("graphpress", "serve", model, f"--port={server.port}"), "--port")
    assert_refused(serving.run("graphpress", "serve", "absent"), "absent does not exist")
