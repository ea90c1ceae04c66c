"""The page at `/`, and the files that it and `/docs` load."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

DOCS_FILES = "/docs/files"
_FOLDER = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FILES = {file.name: file for file in _FOLDER.iterdir() if file.suffix in _TYPES}
_HEADERS = {
    "Cache-Control": "no-cache",  # so that a browser never mixes the files of two releases
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
}
FIXED_TEXT = frozenset(
    {"/", "/docs", "/openapi.json"}
    | {f"/static/{name}" for name in _FILES}
    | {f"{DOCS_FILES}/{name}" for name in ("swagger-ui-bundle.js", "swagger-ui.css", "favicon.png")}
)
"""The paths that a browser must load before it can send a key. They tell nothing of what is stored."""

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> Response:
    return await static_file("page.html")


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], media_type=_TYPES[_FILES[name].suffix], headers=_HEADERS)
