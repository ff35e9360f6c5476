#!/usr/bin/env python3
"""A toy ledger and a toy bank, kept as files in ./books.

`./ledger.py bank` is the bank's clerk: it answers every reconciliation that has been handed over.
The other commands are the jobs of tidegate.toml.
"""

import json
import os
import sys
import time
import urllib.request
from pathlib import Path

BOOKS = Path(__file__).with_name("books")


def note(line: str) -> None:
    with (BOOKS / "journal").open("a") as journal:
        journal.write(f"{line}\n")


def post() -> None:
    # Named by its run, so that a second attempt posts nothing twice.
    run = os.environ["TIDEGATE_RUN_ID"]
    note(f"post {run}")
    time.sleep(0.1)
    draft = BOOKS / f"{run}.draft"
    draft.write_text(str(json.load(sys.stdin)["amount"]))
    draft.rename(draft.with_suffix(".posting"))
    note(f"posted {run}")


def total() -> None:
    print(sum(int(posting.read_text()) for posting in BOOKS.glob("*.posting")))


def reconcile() -> None:
    request = {"total": json.load(sys.stdin)["total"], "callback": os.environ["TIDEGATE_CALLBACK_URL"]}
    (BOOKS / f"{os.environ['TIDEGATE_RUN_ID']}.request").write_text(json.dumps(request))


def bank() -> None:
    for path in BOOKS.glob("*.request"):
        request = json.loads(path.read_text())
        answer = {"state": "succeeded", "output": {"statement": f"the bank agrees on {request['total']}"}}
        headers = {"Content-Type": "application/json"}
        call = urllib.request.Request(request["callback"], json.dumps(answer).encode(), headers)
        with urllib.request.urlopen(call, timeout=30) as reply:
            print(reply.read().decode())
        path.unlink()


def lock() -> None:
    note("lock")
    time.sleep(1)
    note("locked")


def report() -> None:
    print(f"Closed: {json.load(sys.stdin)['statement']}.")


if __name__ == "__main__":
    BOOKS.mkdir(exist_ok=True)
    {job.__name__: job for job in (post, total, reconcile, bank, lock, report)}[sys.argv[1]]()
