"""How far a long job has got, or why it cannot go on, for every node's status."""

import msgspec

from allocator.store.redis import keys
from allocator.store.redis.client import Client

_KEPT_SECONDS = 30


class Job(msgspec.Struct):
    percent: int = 0
    failure: str | None = None


async def note_job(client: Client, name: str, job: Job) -> None:
    await client.atomically(
        ("SET", keys.shared(f"job:{name}"), msgspec.json.encode(job), "EX", _KEPT_SECONDS)
    )


async def read_job(client: Client, name: str) -> Job:
    (found,) = await client.atomically(("GET", keys.shared(f"job:{name}")))
    return msgspec.json.decode(found or b"{}", type=Job)
