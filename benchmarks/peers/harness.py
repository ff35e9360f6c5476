"""The scenario that the Python drivers share. Usage: python DRIVER.py latency COUNT"""

import asyncio
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection

STORE = os.environ["STORE"]
WARM_UP = 20
# Lets the worker go idle between two jobs.
GAP_SECONDS = 0.01
GIVE_UP_AFTER_SECONDS = 20

Handler = Callable[[], None]
Work = Callable[[Handler], None]


def be_worker(work: Work, pipe: Connection) -> None:
    # The monotonic clock is the same in every process.
    work(lambda: pipe.send(time.monotonic()))


async def latency(
    submit: Callable[[int], Awaitable[object]], unfinished: Callable[[], Awaitable[int]], work: Work
) -> None:
    """Prints the median time from just before a submission to its handler's start in another process."""
    if len(sys.argv) != 3 or sys.argv[1] != "latency":
        sys.exit("usage: latency COUNT")
    context = multiprocessing.get_context("spawn")
    starts, theirs = context.Pipe(duplex=False)
    worker = context.Process(target=be_worker, args=(work, theirs))
    worker.start()
    theirs.close()
    try:
        samples: list[float] = []
        for number in range(WARM_UP + int(sys.argv[2])):
            began = time.monotonic()
            await submit(number)
            if not starts.poll(GIVE_UP_AFTER_SECONDS):
                raise TimeoutError("a job did not start")
            samples.append(starts.recv() - began)
            await asyncio.sleep(GAP_SECONDS)
        async with asyncio.timeout(GIVE_UP_AFTER_SECONDS):
            while await unfinished():
                await asyncio.sleep(GAP_SECONDS)
    finally:
        worker.kill()
        worker.join()
    print(json.dumps({"figure": statistics.median(samples[WARM_UP:]) * 1000}))
