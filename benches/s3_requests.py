"""Operations on an S3 server on loopback, from opening the table on: their requests, and their time."""

import functools
import logging
import threading
import time
import urllib.request
import uuid
from collections import Counter
from typing import Any

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

from benches.bench import Bench, Sample
from benches.peers.worker import Outcome

DELAY_SECONDS = 0.02


class CountingS3:
    def __init__(self) -> None:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.requests: list[str] = []
        self.delay = 0.0
        self._s3 = create_backend_app("s3")
        server = make_server("127.0.0.1", 0, self._count, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"{endpoint}/bench", method="PUT")).close()
        self.options = {
            "aws_endpoint": endpoint,
            "aws_allow_http": "true",
            "aws_region": "us-east-1",
            "aws_access_key_id": "bench",
            "aws_secret_access_key": "bench",
        }

    def _count(self, request: Any, respond: Any) -> Any:
        self.requests.append("LIST" if "list-type" in request["QUERY_STRING"] else request["REQUEST_METHOD"])
        time.sleep(self.delay)
        return self._s3(request, respond)


@functools.cache
def server() -> CountingS3:
    return CountingS3()


def count_requests(bench: Bench, verb: str, kind: str, name: str) -> Sample:
    _, counts = operate(bench, verb, kind, name, delay=0)
    return Sample(counts.total(), note=describe(counts))


def time_with_delay(bench: Bench, verb: str, kind: str, name: str) -> Sample:
    outcome, counts = operate(bench, verb, kind, name, DELAY_SECONDS)
    return Sample(outcome["seconds"][0], outcome["peak_kib"], note=describe(counts))


def operate(bench: Bench, verb: str, kind: str, name: str, delay: float) -> tuple[Outcome, Counter[str]]:
    """Unless it is the load itself, the operation follows one load."""
    s3 = server()
    table = f"s3://bench/{uuid.uuid4().hex}"
    if verb != "load":
        load = bench.job("load", table, s3.options, input=bench.inputs.file("base"), type=kind)
        bench.engine.run(load, timed=False)
    s3.requests.clear()
    job = bench.job(verb, table, s3.options, input=bench.inputs.file(name), type=kind)
    s3.delay = delay
    [outcome] = bench.engine.run(job)
    s3.delay, counts = 0, Counter(s3.requests)
    bench.check(job, bench.inputs.expected(name))
    return outcome, counts


def describe(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {method}" for method, count in sorted(counts.items()))
