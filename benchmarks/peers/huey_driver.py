"""Huey on SQLite, with WAL and fsync. It deletes a job when it takes it, so a crash loses the job."""

import asyncio
from typing import Any

from harness import STORE, Handler, latency
from huey import SqliteHuey

# Huey only polls. Its default is 100 ms, backing off to 10 s.
POLL_SECONDS = 0.001


def open_queue(handler: Handler) -> tuple[Any, Any]:
    huey = SqliteHuey(filename=STORE, fsync=True, results=False, timeout=60, cache_mb=64)

    def noop(payload: object) -> None:
        handler()

    # This is part of the task's name, which must be the same in both processes.
    noop.__module__ = "bench"
    return huey, huey.task()(noop)


def work(handler: Handler) -> None:
    huey, _ = open_queue(handler)
    huey.create_consumer(
        workers=1, periodic=False, initial_delay=POLL_SECONDS, max_delay=POLL_SECONDS, backoff=1
    ).run()


async def main() -> None:
    huey, noop = open_queue(lambda: None)

    async def submit(number: int) -> None:
        noop({"id": number})

    async def unfinished() -> int:
        return int(huey.pending_count())

    await latency(submit, unfinished, work)


if __name__ == "__main__":
    asyncio.run(main())
