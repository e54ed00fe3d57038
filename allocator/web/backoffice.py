"""The whole application. The back office runs it, and so can any ASGI server."""

from fastapi import FastAPI

from allocator.service.results.reports import Reports
from allocator.service.settings import Settings
from allocator.web import ui
from allocator.web.api import admin, metrics, operations, results
from allocator.web.app import front_app
from allocator.web.openapi import serve_docs


def whole_app(settings: Settings | None = None) -> FastAPI:
    app = front_app(settings or Settings(), lambda node: {"reports": Reports(node)})
    for module in (admin, results, operations, metrics, ui):
        app.include_router(module.router)
    serve_docs(app)
    return app
