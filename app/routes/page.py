"""The web page, and the viewer of the OpenAPI description. Neither loads anything from another host."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from onnxfit.config.job import Config

_FOLDER = Path(__file__).parents[1] / "web"
# Asking again each time keeps a browser from mixing the modules of two versions.
_HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
# With trusted types, the browser itself refuses to turn a user's names into markup.
_PAGE_POLICY = f"{_POLICY}; require-trusted-types-for 'script'"
_VIEWER_POLICY = f"{_POLICY}; style-src 'self' 'unsafe-inline'"

router = APIRouter(include_in_schema=False)


class _Assets(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_HEADERS)
        return response


@router.api_route("/", methods=["GET", "HEAD"])
async def page() -> FileResponse:
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS | {"Content-Security-Policy": _PAGE_POLICY})


@router.api_route("/docs", methods=["GET", "HEAD"])
async def viewer() -> FileResponse:
    return FileResponse(_FOLDER / "docs.html", headers=_HEADERS | {"Content-Security-Policy": _VIEWER_POLICY})


@router.get("/static/defaults.json")
async def default_config() -> Response:
    """So that the form shows the real defaults, and can tell what a job changed."""
    return Response(Config().model_dump_json(), media_type="application/json", headers=_HEADERS)


def install_page(api: FastAPI) -> None:
    api.include_router(router)
    api.mount("/static/viewer", _Assets(packages=[("fastapi_offline", "static")]))
    api.mount("/static", _Assets(directory=_FOLDER / "static"))
