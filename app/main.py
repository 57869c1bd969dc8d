"""The FastAPI application."""

from typing import Any

from fastapi import FastAPI

from app import schemas
from app.access import GUARDED
from app.errors import MEDIA_TYPE, install_error_handlers
from app.middleware import RequestMiddleware
from app.routes import artifacts, datasets, example, health, jobs, models, preview, session, sweeps, train
from app.routes.page import install_page
from app.service import Service
from onnxfit import __version__

_PROBLEM_SCHEMA = schemas.ProblemBody.model_json_schema(ref_template="#/components/schemas/{model}")
del _PROBLEM_SCHEMA["$defs"]  # a job's error has put them among the components
_PROBLEM: dict[str, Any] = {
    "description": "An RFC 9457 problem, with a stable `code`.",
    "content": {MEDIA_TYPE: {"schema": _PROBLEM_SCHEMA}},
}


def create_api(service: Service, max_uploads: int) -> FastAPI:
    api = FastAPI(
        title="onnxfit",
        version=__version__,
        summary="Train an ONNX model as it was exported.",
        docs_url=None,
        redoc_url=None,
        responses={"4XX": _PROBLEM, "5XX": _PROBLEM},
    )
    api.state.service = service
    install_error_handlers(api)
    api.add_middleware(RequestMiddleware, service=service, max_uploads=max_uploads)
    for routes in (train, models, datasets, preview, jobs, artifacts, sweeps, example, session, health):
        api.include_router(routes.router)
    api.include_router(sweeps.form_router)
    install_page(api)
    if service.settings.access.keys:  # last, as FastAPI describes the routes anew whenever one is added
        _describe_keys(api.openapi())
    return api


def _describe_keys(document: dict[str, Any]) -> None:
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [{"key": []}] if path.startswith(GUARDED) else []
