from fastapi import APIRouter, Request, Response

from app.access import COOKIE, cookie_for
from app.service import CurrentService

router = APIRouter(prefix="/v1/session", tags=["service"])


@router.post("", status_code=204)
async def start_session(request: Request, response: Response, service: CurrentService) -> None:
    """Trade the API key for a cookie with which a browser can follow download links. It allows nothing but GET."""
    if key := service.settings.access.key_of(request):
        secure = request.url.scheme == "https"
        response.set_cookie(COOKIE, cookie_for(key), httponly=True, samesite="strict", secure=secure)


@router.delete("", status_code=204)
async def end_session(response: Response) -> None:
    """Remove that cookie."""
    response.delete_cookie(COOKIE, httponly=True, samesite="strict")
