"""A process's copy of the experiments, which it goes on serving whatever happens to Redis."""

import asyncio
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from allocator.core import lifecycle
from allocator.core.decision import Plan, compile_plan
from allocator.core.errors import Conflict, NotFound, Unavailable
from allocator.core.experiment import Experiment
from allocator.core.ids import quoted
from allocator.service import clock
from allocator.service.recovery.recollection import Recollection
from allocator.service.recovery.reinstate import Occasion, reinstate
from allocator.store.disk.datadir import DataDir
from allocator.store.disk.last_seen import LastSeen, read_last_seen
from allocator.store.formats import FORMAT
from allocator.store.redis import identity
from allocator.store.redis.catalog import Catalog, Listing, Stored
from allocator.store.redis.client import Client, StoreLost
from allocator.store.redis.presence import Presence

POLL_SECONDS = 0.4
_BEAT_SECONDS = 0.7

View = TypeVar("View")


def unknown_experiment(key: str) -> NotFound:
    return NotFound(f"No experiment has the key {quoted(key)}.", "unknown_experiment")


def _on_disk(data: DataDir) -> dict[str, Stored]:
    return {experiment.key: Stored(experiment, "") for experiment in data.snapshot()}


def _generations(stored: dict[str, Stored]) -> set[str]:
    return {one.experiment.generation for one in stored.values()}


class Snapshot:
    def __init__(self, client: Client, data: DataDir, on_change: Callable[["Snapshot"], None] | None) -> None:
        client.store = data.store_id()
        self.reached = data.revision(client.store)  # Redis has been at this revision, whatever it says now
        self.last_seen = read_last_seen(data.root, client.store)
        self.stored = _on_disk(data)
        self.plans: dict[str, Plan] = {}  # compiled when first asked for
        self.revision = 0
        self.ledger_version = ""
        self._client = client
        self._data = data
        self._catalog = Catalog(client)
        self._followers = Presence(client).followers
        self._name = f"{FORMAT}:{secrets.token_hex(6)}"
        self._on_change = on_change
        self._token = ""
        self._said, self._said_at = 0, 0.0  # the revision in its last beat, and when
        self._pauses = data.pauses()
        self._views: dict[object, object] = {}
        self._refreshing = asyncio.Lock()
        self._failure: Unavailable | None = None  # of the last refresh
        self.ready = bool(client.store)

    def plan(self, key: str) -> Plan:
        plan = self.plans.get(key)
        if plan is None or 0 < plan.expires_at <= clock.now():
            plan = self.plans[key] = compile_plan(self.experiment(key), clock.now())
        return plan

    def experiment(self, key: str) -> Experiment:
        """As this node serves it: paused, if it was paused here while Redis was down."""
        if key not in self.stored:
            self.check_ready()
            raise unknown_experiment(key)
        experiment = self.stored[key].experiment
        if experiment.generation in self._pauses:
            with suppress(Conflict):
                paused = lifecycle.pause(experiment, clock.now())
                return paused.experiment if paused else experiment
        return experiment

    def experiments(self) -> list[Experiment]:
        return [stored.experiment for stored in self.stored.values()]

    def view(self, build: Callable[[list[Experiment]], View]) -> View:
        """Something worked out from all the experiments, and kept until one of them changes."""
        if build not in self._views:
            self._views[build] = build(self.experiments())
        return cast(View, self._views[build])

    def check_ready(self) -> None:
        if not self.ready:
            raise Unavailable("The experiments have not been loaded from Redis yet.", "not_ready")

    @property
    def store(self) -> str:
        return self._client.store

    @property
    def stale(self) -> bool:
        """Until a refresh works, and from when one fails."""
        return bool(self._failure or not self._token)

    async def refresh(self) -> None:
        earlier = self._failure
        async with self._refreshing:
            # Callers share a failure, or each in turn would wait out a Redis that hangs.
            if self._failure and self._failure is not earlier:
                raise type(self._failure)(self._failure.detail, self._failure.code)
            try:
                if listing := await self._listing():
                    await self._take(listing)
            except Unavailable as failure:
                self._failure = failure
                raise
            self._failure = None

    async def _listing(self) -> Listing | None:
        if not self.store:
            self._move_to(self._data.store_id() or await identity.joined(self._client))
        try:
            heartbeat, listing = await self._catalog.poll(self._token)
        except StoreLost:
            await self._look_for_store()
            raise
        self.last_seen.heartbeat = max(self.last_seen.heartbeat, heartbeat)
        if listing and listing.revision < self.reached:
            # Following it back would undo pauses, and forget experiments that apps are asking for.
            recollection = Recollection()
            recollection.add_snapshot(self.experiments(), self.last_seen.deletions)
            await reinstate(self._client, recollection, Occasion())
            await self._catalog.raise_revision(self.reached)
            listing = await self._catalog.listing()
        return listing

    async def _look_for_store(self) -> None:
        held = await identity.held(self._client)
        # An operator may have moved this node to the store that is there now. With nothing to lose, it goes.
        if (chosen := self._data.store_id()) != self.store:
            self._move_to(chosen)
        elif held and held != self.store and not self.stored and not identity.is_interim(held):
            self._move_to(held)
        elif not self.ready:
            # It is a new node, which has had its store and its experiments from the archive.
            self.stored, self._views, self.ready = _on_disk(self._data), {}, True

    def _move_to(self, store: str) -> None:
        if store != self._data.store_id():
            self._data.belong_to(store)
        self._client.store, self._token, self.reached = store, "", 0
        self.last_seen = LastSeen(store)

    async def _take(self, listing: Listing) -> None:
        kept = {key: old for key, old in self.stored.items() if listing.tokens.get(key) == old.token}
        fetched = await self._catalog.read([key for key in listing.tokens if key not in kept], self.stored)
        current = kept | {stored.experiment.key: stored for stored in fetched}
        gone = _generations(self.stored) - _generations(current)
        self.last_seen.deletions |= await self._catalog.deletions(gone)
        self.stored, self.ledger_version = current, listing.ledger_version
        self.plans = {key: plan for key, plan in self.plans.items() if key in kept}
        self._token, self._views, self.ready = listing.token, {}, True
        self.revision = self.reached = listing.revision

    async def follow(self) -> None:
        """One round: catch up, say so, and wait for the bell. A missed bell costs only the wait."""
        await self.refresh()
        if self._on_change:
            self._on_change(self)
        await self._say_so()
        try:
            await self._catalog.wait_for_change(self.revision, POLL_SECONDS)
        except Unavailable:
            # If it is only the bell that fails, polling still works; if not, the next round will say so.
            await asyncio.sleep(POLL_SECONDS / 4)

    async def _say_so(self) -> None:
        now = time.monotonic()
        if self.revision != self._said or now > self._said_at + _BEAT_SECONDS:
            # A full or read-only Redis takes no beat, yet can still be followed.
            with suppress(Unavailable):
                await self._followers.beat(self._name, self.revision)
                self._said, self._said_at = self.revision, now

    def obey_local_pauses(self) -> None:
        pauses = self._data.pauses()
        if pauses != self._pauses:
            self._pauses, self.plans = pauses, {}

    async def leave(self) -> None:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(0.2):
                await self._followers.remove(self._name)
