"""Changing experiments. Every change is a pure step, saved only if nobody else got there first."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from allocator.core import editing, lifecycle
from allocator.core.definition import Definition
from allocator.core.errors import Conflict, Stale, Unavailable, Unconditional
from allocator.core.experiment import Change, Experiment
from allocator.core.fields import KEY, experiment_key
from allocator.core.stored import check_can_save, check_understood
from allocator.service import clock
from allocator.service.node import Node
from allocator.service.results.progress import users_towards_plan
from allocator.service.snapshot import POLL_SECONDS, unknown_experiment
from allocator.store.redis import keys
from allocator.store.redis.catalog import Stored

Step = Callable[[Experiment, int], Change | None]

_TRIES = 50
_OBEY_SECONDS = 1.0


class Author(NamedTuple):
    name: str
    note: str = ""


class Admin:
    """A change returns once every live worker obeys it, or after a second."""

    def __init__(self, node: Node) -> None:
        self._node = node

    async def get(self, key: str) -> Experiment:
        return (await self._read(key)).experiment

    async def all(self) -> list[Experiment]:
        await self._node.snapshot.refresh()
        return sorted(self._node.snapshot.experiments(), key=lambda experiment: experiment.key)

    async def history(self, key: str) -> list[dict[str, Any]]:
        return await self._node.catalog.history((await self.get(key)).generation)

    async def put(
        self, key: str, definition: Definition, if_match: str | None, author: Author
    ) -> tuple[Experiment, bool]:
        """The experiment, and whether it is new."""
        if not await self._node.catalog.read([experiment_key(key)]):
            if if_match:
                raise Stale(f"If-Match was sent, but {key} does not exist: leave it out to create one.")
            created = await self._created(key, definition)
            if revision := await self.save(Stored(created.experiment, ""), created, author):
                await self._obeyed(revision)
                return created.experiment, True

        definition = await self._as_edit(await self.get(key), definition)

        def edit(experiment: Experiment, now: int) -> Change | None:
            check_understood(experiment)
            if if_match:
                offered = {tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")}
                if not offered & {"*", experiment.etag.strip('"')}:
                    raise Stale(f"{key} has changed since If-Match's ETag was read: read it again and retry.")
            elif editing.changed_fields(experiment.definition, definition):
                raise Unconditional(f"{key} exists: an edit needs the If-Match header, with its ETag.")
            return editing.edit(experiment, now, definition)

        return await self.change(key, edit, author), False

    async def check(self, key: str, definition: Definition) -> None:
        """Refuse as `put` would, but change nothing."""
        found = await self._node.catalog.read([experiment_key(key)])
        if found:
            experiment = found[0].experiment
            change = editing.edit(experiment, clock.now(), await self._as_edit(experiment, definition))
        else:
            change = await self._created(key, definition)
        if change:
            editing.check_layer_is_free(change.experiment, await self.all())

    async def change(self, key: str, step: Step, author: Author) -> Experiment:
        for _ in range(_TRIES):
            stored = await self._read(key)
            change = step(stored.experiment, clock.now())
            if change is None:
                return stored.experiment
            change = _versioned(stored.experiment, change)
            if revision := await self.save(stored, change, author):
                await self._obeyed(revision)
                return change.experiment
        raise Unavailable(f"{key} is being changed by too many at once: retry.", "contended")

    async def start(self, key: str, author: Author, resume: bool = True) -> Experiment:
        if (await self.get(key)).generation in self._node.data.pauses():
            raise Unavailable(
                f"A pause of {key} made during an outage is being recorded: retry.", "contended"
            )
        return await self.change(key, lifecycle.start if resume else lifecycle.launch, author)

    async def pause(self, key: str, author: Author) -> tuple[Experiment, bool]:
        """The experiment, and whether for want of Redis it is paused on this node alone, for now."""
        try:
            return await self.change(key, lifecycle.pause, author), False
        except Unavailable:
            snapshot = self._node.snapshot
            experiment = snapshot.experiment(key)
            lifecycle.pause(experiment, clock.now())  # refuses a state that cannot be paused
            self._node.data.pause(experiment.generation, *author)
            snapshot.obey_local_pauses()
            await asyncio.sleep(POLL_SECONDS)
            return snapshot.experiment(key), True

    async def delete(self, key: str) -> None:
        while True:
            stored = await self._read(key)
            check_understood(stored.experiment)
            if stored.experiment.state not in ("draft", "stopped"):
                raise Conflict(
                    f"{key} is {stored.experiment.state}: stop it before deleting it.", "wrong_state"
                )
            if revision := await self._node.catalog.delete(stored):
                break
        await self._obeyed(revision)
        await self._node.catalog.sweep(keys.owned(stored.experiment.generation, ""))

    async def save(self, stored: Stored, change: Change, author: Author) -> int:
        """The catalog's revision, or 0 if `stored` is out of date."""
        check_can_save(change)
        experiment = change.experiment
        entry: dict[str, Any] = {
            "time": clock.iso(clock.now()),
            "by": author.name,
            "action": change.action,
            "detail": change.detail,
            "note": author.note or None,
            "version": experiment.version,
            "state": experiment.state,
            "epoch": experiment.epoch.number,
            "percent": experiment.percent,
        }
        if change.action == "edit":
            before = stored.experiment.definition
            fields = editing.changed_fields(before, experiment.definition)
            entry["changes"] = {
                name: {"from": old, "to": experiment.definition.model_dump(include={name})[name]}
                for name, old in before.model_dump(include=set(fields)).items()
            }
        return await self._node.catalog.save(experiment, stored.token, entry if change.action else None)

    async def save_automatic(self, stored: Stored, change: Change) -> int:
        return await self.save(stored, _versioned(stored.experiment, change), Author("updater"))

    async def _created(self, key: str, definition: Definition) -> Change:
        change = editing.create(key, definition, clock.now(), secrets.token_hex(8), secrets.token_hex(16))
        salt = change.experiment.salt
        is_shared = any(other.salt == salt and other.started for other in self._node.snapshot.experiments())
        used_until = clock.now() if is_shared else await self._node.catalog.key_freed_at(salt)
        return change._replace(experiment=change.experiment.but(salt_used_until=used_until))

    async def _as_edit(self, experiment: Experiment, definition: Definition) -> Definition:
        """What is judged by the users so far, which a pure edit cannot see, is refused here."""
        check_understood(experiment)
        plans = {
            "the present plan": experiment.definition.analysis.planned_users,
            "the new plan": definition.analysis.planned_users,
        }
        if experiment.started and len(set(plans.values())) > 1:
            users = await users_towards_plan(self._node, experiment)
            for name, planned in plans.items():
                editing.check_plan_is_early(name, users / planned if planned else 0.0)
        return editing.with_margin_kept(definition, experiment.definition, experiment.started)

    async def _read(self, key: str) -> Stored:
        await self._node.snapshot.refresh()  # which first puts back what Redis has lost
        found = await self._node.catalog.read([key]) if KEY.fullmatch(key) else None
        if not found:
            raise unknown_experiment(key)
        return found[0]

    async def _obeyed(self, revision: int) -> None:
        with suppress(Unavailable):
            await clock.wait_until(partial(self._node.obeyed, revision), _OBEY_SECONDS)


def _versioned(before: Experiment, change: Change) -> Change:
    """The version, and so the ETag, follows the definition, state and stage, not the weights served."""
    after = change.experiment
    same = (before.state, before.stage, before.shipment) == (after.state, after.stage, after.shipment)
    if same and after.definition is before.definition:
        return change
    return change._replace(experiment=after.but(version=before.version + 1, updated_at=clock.now()))
