"""The dashboard: pages rendered here, with one style sheet and one script."""

from fastapi import APIRouter

from allocator.web.ui import access, actions, editor, experiment, lookup, operations, overview, pages

router = APIRouter(include_in_schema=False)
# `pages` comes last, for it answers every path that is left.
for module in (access, overview, experiment, editor, actions, lookup, operations, pages):
    router.include_router(module.router)
