"""The whole application. The back office runs it, and so can any ASGI server."""

from fastapi import FastAPI

from allocator.service.reports import Reports
from allocator.service.settings import Settings
from allocator.web import admin, metrics, operations, results
from allocator.web.app import front_app


def whole_app(settings: Settings | None = None) -> FastAPI:
    app = front_app(settings or Settings(), lambda node: {"reports": Reports(node)})
    for module in (admin, results, operations, metrics):
        app.include_router(module.router)
    return app
