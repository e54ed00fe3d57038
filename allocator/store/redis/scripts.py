"""The Lua scripts. Each begins with `guard.lua`, then the libraries that it names."""

import hashlib
from importlib.resources import files

from allocator.store.redis.keys import PREFIXES

_NAMES = f"local PREFIXES = {{{', '.join(map(repr, PREFIXES))}}}\n"


class Script:
    def __init__(self, *names: str, guarded: bool = True) -> None:
        folder = files("allocator.store.redis") / "lua"
        parts = ("guard", *names) if guarded else names
        self.source = _NAMES + "".join((folder / f"{name}.lua").read_text() for name in parts)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()
