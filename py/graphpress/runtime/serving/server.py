"""Puts a model on KServe's REST server, which brings HTTP, health checks and metrics."""

import asyncio
import gc
import logging
import socket
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import kserve
from fastapi import Request, Response
from fastapi.responses import JSONResponse
from kserve.errors import ModelNotFound
from kserve.model_server import app
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.server import RESTServer
from starlette.exceptions import HTTPException

from graphpress.base.errors import InputError
from graphpress.runtime.serving import open_inference, tf_serving
from graphpress.runtime.serving.bodies import read_body
from graphpress.runtime.serving.served import ServedModel

_Answer = tuple[bytes, Mapping[str, str]]  # A response's body and headers.
_GRACE_SECONDS = 4  # For the requests in hand, after a signal.


class _Predictor(kserve.Model):
    """KServe times its `predict`, for /metrics."""

    def __init__(self, name: str, concurrency: int) -> None:
        super().__init__(name)
        self.ready = True
        self._pool = ThreadPoolExecutor(concurrency)

    async def predict(self, payload: Callable[[], _Answer], headers: object = None) -> _Answer:
        # Bodies are decoded there too, so that waiting requests take only their own bytes.
        return await asyncio.wrap_future(self._pool.submit(payload))


class _DataPlane(DataPlane):
    def metadata(self) -> dict[str, Any]:
        return super().metadata() | {"extensions": ["binary_tensor_data"]}


class Server(RESTServer):
    def __init__(self, served: ServedModel, concurrency: int, max_body_bytes: int) -> None:
        self._served, self._max_body_bytes = served, max_body_bytes
        models = kserve.ModelRepository()
        models.update(_Predictor(served.name, concurrency))
        extension = ModelRepositoryExtension(models)
        super().__init__(app, _DataPlane(models), extension, 0, grace_period=_GRACE_SECONDS)

    def create_application(self) -> None:
        """The first route that matches answers, so ours come before KServe's."""
        routes = {
            ("POST", "/v1", ":predict"): self._predict,
            ("GET", "/v1", ""): self._describing(tf_serving.status),
            ("GET", "/v1", "/metadata"): self._describing(tf_serving.metadata),
            ("POST", "/v2", "/infer"): self._infer,
            ("GET", "/v2", ""): self._describing(open_inference.metadata),
            ("GET", "/v2", "/ready"): self._describing(lambda x: {"name": x.name, "ready": True}),
        }
        for (method, start, end), answer in routes.items():
            for model in ("/models/{name}", "/models/{name}/versions/{version}"):
                app.router.add_route(start + model + end, answer, [method])
        # With one of KServe's routes, any client could unload the model.
        app.router.add_route("/{path:path}", _refuse, ["POST"])
        super().create_application()
        for kind in (HTTPException, InputError, ModelNotFound):
            app.add_exception_handler(kind, _error_response)

    async def _predict(self, request: Request) -> Response:
        headers = {"content-type": "application/json"}
        return await self._run(request, lambda x: (tf_serving.predict(self._served, x), headers))

    async def _infer(self, request: Request) -> Response:
        headers = request.headers
        return await self._run(request, lambda x: open_inference.infer(self._served, x, headers))

    async def _run(self, request: Request, answer: Callable[[bytes], _Answer]) -> Response:
        self._check_model(request)
        body = await read_body(request, self._max_body_bytes)
        (content, headers), _ = await self.dataplane.infer(self._served.name, lambda: answer(body))
        return Response(content, headers=headers)

    def _describing(self, describe: Callable[[ServedModel], object]) -> Callable[[Request], Any]:
        async def answer(request: Request) -> Response:
            self._check_model(request)
            return JSONResponse(describe(self._served))

        return answer

    def _check_model(self, request: Request) -> None:
        for key, served in (("name", self._served.name), ("version", self._served.version)):
            if (asked := request.path_params.get(key, served)) != served:
                raise HTTPException(404, f"the model's {key} is {served!r}, not {asked!r:.80}")


async def _refuse(request: Request) -> Response:
    raise HTTPException(404, "post to /v1/models/NAME:predict or to /v2/models/NAME/infer")


async def _error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    return JSONResponse({"error": str(error)}, 404 if isinstance(error, ModelNotFound) else 400)


def serve(server: Server, host: str, port: int, name: str) -> None:
    """KServe itself would listen on every interface."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot listen on {host}:{port}: {cause}; change --host or --port"
        ) from None
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if family == socket.AF_INET6 else f"http://{host}:{port}"
    logging.getLogger("graphpress").info(f"Serving {url}/v1/models/{name}:predict")
    warnings.filterwarnings("ignore", "ORJSONResponse is deprecated")  # KServe's routes use it.
    # An image in JSON is 50,000 lists. They would set off searches through KServe's objects.
    gc.freeze()
    server.run([listener])
