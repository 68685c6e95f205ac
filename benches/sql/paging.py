"""Reading all of `lineitem` from a server: as Arrow pages, and through JDBC."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benches.peers.worker import count, timed
from benches.report import verdict
from benches.sql.lake import CLEAN, SERVERS, Lake, Server
from scripts.fetch import jdbc_folder

SQL = "SELECT * FROM lineitem"
PAGE_ROWS = 10_000


def check_count(lake: Lake, rows: int) -> None:
    expected = pq.read_metadata(lake.parquet("lineitem")).num_rows
    if rows != expected:
        raise RuntimeError(f"{rows} rows were read, not {expected}")


def against_a_local_scan(lake: Lake, repeat: int) -> None:
    with lake.serve(CLEAN) as server:
        commands = [
            ["scan", f"{CLEAN}/lineitem", "--format", "arrow"],
            ["sql", "--server", f"lakewright://{server.address}", SQL, "--format", "arrow"],
        ]
        for command in commands:
            with subprocess.Popen([lake.binary, *command], cwd=lake.folder, stdout=subprocess.PIPE) as reader:
                check_count(lake, count(pa.ipc.open_stream(reader.stdout)))
        rounds = [timed(lambda command: lake.run(*command), commands)["seconds"] for _ in range(repeat)]
    local, paged = (median(times) for times in zip(*rounds, strict=True))
    outcome = verdict(paged <= 1.5 * local, "at most 1.5x")
    print(f"paging {paged:.3f} s, a local scan {local:.3f} s: {paged / local:.2f}x, {outcome}")


def timed_page(server: Server, request: dict[str, Any]) -> tuple[float, int, str | None]:
    start = time.perf_counter()
    rows, cursor = server.page(request)
    return 1000 * (time.perf_counter() - start), len(rows), cursor


def first_and_last_page(lake: Lake, _repeat: int) -> None:
    requests: list[dict[str, Any]] = [{"query": SQL, "fetch_size": PAGE_ROWS}]
    times, total = [], 0
    with lake.serve(CLEAN) as server:
        for request in requests:
            milliseconds, rows, cursor = timed_page(server, request)
            times.append(milliseconds)
            total += rows
            requests.extend([{"cursor": cursor}] if cursor else [])
    check_count(lake, total)
    tenth = max(len(times) // 10, 1)
    early, late = sum(times[:tenth]) / tenth, sum(times[-tenth:]) / tenth
    print(f"of {len(times)} pages the first took {times[0]:.1f} ms and the last {times[-1]:.1f} ms")
    print(f"the mean of the first tenth was {early:.1f} ms and of the last {late:.1f} ms")
    with lake.serve(CLEAN) as other:
        first, last = (timed_page(other, request)[0] for request in (requests[0], requests[-1]))
    print(
        f"on a server that has not seen the query, the first took {first:.1f} ms and the last {last:.1f} ms"
    )


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def call(port: int, target: int, method: str, *arguments: str) -> int:
    """Speaks to tests/servers/jdbc/Remote.java."""
    with socket.create_connection(("127.0.0.1", port)) as link:
        link.sendall(
            json.dumps({"target": target, "method": method, "arguments": arguments}).encode() + b"\n"
        )
        reply = json.load(link.makefile())
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return int(reply["result"])


def jdbc(lake: Lake, repeat: int) -> None:
    command = ["java", "-cp", str(jdbc_folder() / "*"), str(SERVERS / "jdbc" / "Remote.java")]
    with (
        lake.serve(CLEAN) as server,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as jvm,
    ):
        assert jvm.stdout is not None
        # A profiler's greeting may come before the port.
        port = int(next(line for line in jvm.stdout if line.strip().isdigit()))
        connection = call(port, 0, "connect", f"jdbc:avatica:remote:url=http://{server.address}/avatica", "")
        statement = call(port, connection, "createStatement")

        def read(sql: str) -> int:
            return call(port, call(port, statement, "executeQuery", sql), "countRows")

        read(f"{SQL} LIMIT 200000")
        before = [processor_seconds(pid) for pid in (server.pid, jvm.pid)]
        outcome = timed(read, [SQL] * repeat)
        ours, drivers = (
            processor_seconds(pid) - was for pid, was in zip((server.pid, jvm.pid), before, strict=True)
        )
    rows = outcome["rows"] // repeat
    check_count(lake, rows)
    print(f"JDBC reads {rows / median(outcome['seconds']):,.0f} rows of 16 columns a second")
    print(f"processor seconds: {ours / repeat:.2f} in the server, {drivers / repeat:.2f} in the driver")
