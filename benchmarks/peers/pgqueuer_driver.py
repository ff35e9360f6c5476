"""PgQueuer on asyncpg and uvloop, with its default, durable tables. It deletes finished jobs."""

import json

import asyncpg
import uvloop
from harness import STORE, Handler, latency
from pgqueuer import Queries, QueueManager


def work(handler: Handler) -> None:
    async def noop(job: object) -> None:
        handler()

    async def run() -> None:
        manager = QueueManager(Queries.from_asyncpg_connection(await asyncpg.connect(STORE)))
        manager.entrypoint("noop")(noop)
        await manager.run(batch_size=10)

    uvloop.run(run())


async def main() -> None:
    database = await asyncpg.connect(STORE)
    queries = Queries.from_asyncpg_connection(database)
    await queries.install()
    await latency(
        lambda number: queries.enqueue("noop", json.dumps({"id": number}).encode()),
        lambda: database.fetchval("SELECT count(*) FROM pgqueuer"),
        work,
    )


if __name__ == "__main__":
    uvloop.run(main())
