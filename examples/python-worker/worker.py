#!/usr/bin/env python3
"""A Tidegate worker that needs only the standard library.

tidegate serve examples/python-worker/tidegate.toml
TIDEGATE_TOKEN=$(tidegate token create words --role worker) examples/python-worker/worker.py
tidegate submit count-words '{"text": "time and tide"}' --wait
"""

import json
import os
import socket
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

THREADS = 4

Json = dict[str, Any]


def count_words(job_input: Json, stop: threading.Event) -> Json:
    """The work. Long work should look at `stop` now and then, and raise once it is set."""
    if stop.wait(job_input.get("seconds", 0)):
        raise InterruptedError("told to stop")
    return {"words": len(job_input["text"].split())}


@dataclass
class Attempt:
    future: Future[Json]
    stop: threading.Event

    def result(self, token: str) -> Json:
        error = self.future.exception()
        if error is None:
            return {"token": token, "state": "succeeded", "output": self.future.result()}
        state = "failed" if isinstance(error, KeyError) else "retry"
        return {"token": token, "state": state, "error": repr(error)}


def call(body: Json) -> Json | None:
    """One call to the server, or None if it should be made again."""
    request = urllib.request.Request(
        os.environ.get("TIDEGATE_URL", "http://127.0.0.1:7420") + "/v1/work",
        data=json.dumps(body).encode(),
        headers={"Authorization": "Bearer " + os.environ["TIDEGATE_TOKEN"]},
    )
    try:
        with urllib.request.urlopen(request, timeout=body["wait"] + 5) as response:
            reply: Json = json.load(response)
            return reply
    except urllib.error.HTTPError as error:
        if error.code < 500:
            sys.exit(json.load(error)["detail"])
        print(f"the server answered {error.code}", file=sys.stderr)
    except OSError as error:
        print(f"no answer from the server: {error}", file=sys.stderr)
    return None


def work(pool: ThreadPoolExecutor, attempts: dict[str, Attempt]) -> None:
    lease_ends = time.monotonic()
    while True:
        done = [token for token, attempt in attempts.items() if attempt.future.done()]
        holding = [token for token in attempts if token not in done]
        sent_at = time.monotonic()
        reply = call(
            {
                "worker": f"{socket.gethostname()}-{os.getpid()}",
                "jobs": ["count-words"],
                "max": THREADS - len(holding),
                "wait": 0 if holding else 30,
                "holding": holding,
                "results": [attempts[token].result(token) for token in done],
            }
        )
        if reply is None:
            # Results are kept and sent again. Work whose lease has run out may be someone else's by now.
            if time.monotonic() > lease_ends:
                for attempt in attempts.values():
                    attempt.stop.set()
            time.sleep(0.5)
            continue
        lease_ends = (sent_at if holding else time.monotonic()) + reply["lease_ms"] / 1000
        for token in done:
            del attempts[token]
        for token in reply["stop"] + reply["refused"]:
            if token in attempts:
                attempts[token].stop.set()
        for new in reply["attempts"]:
            stop = threading.Event()
            attempts[new["token"]] = Attempt(pool.submit(count_words, new["input"], stop), stop)
        futures = [attempt.future for attempt in attempts.values()]
        wait(futures, timeout=min(1, reply["lease_ms"] / 3000), return_when=FIRST_COMPLETED)


def main() -> None:
    attempts: dict[str, Attempt] = {}
    with ThreadPoolExecutor(THREADS) as pool:
        try:
            work(pool, attempts)
        finally:
            for attempt in attempts.values():
                attempt.stop.set()


if __name__ == "__main__":
    main()
