"""Plays a backend that hangs, fails and recovers, under a backlog and live traffic."""

import argparse
import json
import subprocess
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, ClassVar
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

RUNS = 400
# The backend's state in each second. After these it stays healthy.
STORY = ["healthy"] * 2 + ["hanging"] * 4 + ["failing"] * 3
GIVE_UP_AFTER = 120


class Backend(ThreadingHTTPServer):
    health = "healthy"
    busy = most_busy = 0
    lock = threading.Lock()
    seen: ClassVar[Counter[str]] = Counter()


class Call(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with Backend.lock:
            Backend.busy += 1
            Backend.most_busy = max(Backend.most_busy, Backend.busy)
            Backend.seen["calls"] += 1
        time.sleep(0.04)
        while Backend.health == "hanging":
            time.sleep(0.01)
        with Backend.lock:
            Backend.busy -= 1
        self.send_response(500 if Backend.health == "failing" else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


def request(url: str) -> None:
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=GIVE_UP_AFTER):
            outcome = "served"
    except HTTPError as error:
        outcome = "shed" if error.code == 503 else "failed"
    with Backend.lock:
        Backend.seen[outcome] += 1


def tidegate(*arguments: str, stdin: str = "") -> Any:
    command = ["tidegate", "--json", *arguments]
    return json.loads(
        subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout
    )


def look() -> tuple[bool, dict[str, int]]:
    status = tidegate("status")
    job = next(job for job in status["jobs"] if job["name"] == "sync-order")
    return status["gates"][0]["enabled"], job["counts"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=7430, help="the backend's, as in tidegate.toml")
    parser.add_argument("--routes", default="http://127.0.0.1:7421", help="where Tidegate serves routes")
    options = parser.parse_args()
    backend = Backend(("127.0.0.1", options.port), Call)
    threading.Thread(target=backend.serve_forever, daemon=True).start()

    earlier = look()[1]["succeeded"]
    tidegate("submit", "sync-order", "--file", "-", stdin="\n".join(map(str, range(RUNS))))
    print("backend  gate     calls to it  requests served  shed  runs done  failed")
    for second in range(GIVE_UP_AFTER):
        Backend.health = STORY[second] if second < len(STORY) else "healthy"
        for _ in range(10):
            threading.Thread(target=request, args=[f"{options.routes}/erp/stock"], daemon=True).start()
            time.sleep(0.1)
        is_open, counts = look()
        with Backend.lock:
            seen, Backend.seen = Backend.seen, Counter()
        done = counts["succeeded"] - earlier
        print(
            f"{Backend.health:<9}{'open' if is_open else 'BLOCKED':<9}{seen['calls']:>11}"
            f"{seen['served']:>17}{seen['shed']:>6}{done:>11}{counts['failed']:>8}",
            flush=True,
        )
        if done >= RUNS and second >= len(STORY):
            most = Backend.most_busy
            print(f"All {RUNS} runs succeeded, and the backend never had more than {most} calls at once.")
            return
    raise SystemExit("The runs did not finish; `tidegate status` may say why.")


if __name__ == "__main__":
    main()
