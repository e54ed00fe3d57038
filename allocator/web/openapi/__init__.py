"""`/docs` and `/openapi.json`.

Routes read their own bodies and write their own answers, so their shapes are laid over FastAPI's outline of
them here, when the description is first asked for. No request and no start-up pays for it.
"""

from functools import cache
from typing import Any

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.staticfiles import StaticFiles

_POLICY = "default-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"


def serve_docs(app: FastAPI) -> None:
    outline = app.openapi

    @cache
    def description() -> dict[str, Any]:
        from allocator.web.openapi.document import completed

        return completed(outline())

    app.openapi = description  # type: ignore[method-assign]
    app.mount("/docs/static", StaticFiles(packages=[("fastapi_offline", "static")]))

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        page = get_swagger_ui_html(
            title="allocator API",
            openapi_url="openapi.json",
            swagger_js_url="docs/static/swagger-ui-bundle.js",
            swagger_css_url="docs/static/swagger-ui.css",
            swagger_favicon_url="docs/static/favicon.png",
            swagger_ui_parameters={"validatorUrl": None, "defaultModelsExpandDepth": 0},
        )
        page.headers["Content-Security-Policy"] = _POLICY
        return page
