"""The 22 TPC-H queries on Lakewright, on DataFusion over plain Parquet, and on delta-rs."""

import math
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import pyarrow as pa
from datafusion import SessionConfig, SessionContext
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from benches.peers.delta_rs import WRITING
from benches.peers.worker import stream
from benches.report import verdict
from benches.sql.lake import CLEAN, WITH_LOGS, Lake

Engine = Callable[[str], pa.Table]
# Without it DataFusion reads 0.06 + 0.01 as floats, and Q6 is wrong.
EXACT_NUMBERS = "datafusion.sql_parser.parse_float_as_decimal"


def datafusion(lake: Lake) -> Engine:
    session = SessionContext(SessionConfig({EXACT_NUMBERS: "true"}))
    for table in lake.tables:
        session.register_parquet(table, lake.parquet(table))
    return lambda sql: session.sql(sql).to_arrow_table()


def delta_rs(lake: Lake) -> Engine:
    session = QueryBuilder()
    session.execute(f"SET {EXACT_NUMBERS} = true").read_all()
    for table in lake.tables:
        write_deltalake(lake.folder / "delta" / table, stream(lake.parquet(table)), **WRITING)
        session.register(table, DeltaTable(lake.folder / "delta" / table))
    return lambda sql: pa.table(session.execute(sql).read_all())


def agrees(value: Any, duckdb: Any) -> bool:
    if isinstance(duckdb, float):
        return math.isclose(value, duckdb, rel_tol=1e-9, abs_tol=1e-6)
    return str(value) == str(duckdb)


def seconds_of(name: str, engine: Engine, query: dict[str, Any]) -> float:
    start = time.perf_counter()
    result = engine(query["sql"])
    seconds = time.perf_counter() - start
    found = [value for row in result.to_pylist() for value in row.values()]
    expected = [value for row in query["rows"] for value in row]
    if len(found) != len(expected) or not all(map(agrees, found, expected, strict=True)):
        raise RuntimeError(f"{name} does not give DuckDB's answer to {query['sql']}")
    return seconds


def measure(lake: Lake, repeat: int) -> None:
    with lake.serve(CLEAN) as clean, lake.serve(WITH_LOGS) as with_logs:
        engines: dict[str, Engine] = {
            "Lakewright": clean.query,
            "with logs": with_logs.query,
            "DataFusion": datafusion(lake),
            "delta-rs": delta_rs(lake),
        }
        print("seconds" + "".join(f"{name:>12}" for name in engines))
        medians = []
        for number, query in enumerate(lake.queries, start=1):
            rounds = [[seconds_of(name, run, query) for name, run in engines.items()] for _ in range(repeat)]
            medians.append([median(times) for times in zip(*rounds, strict=True)])
            print(f"Q{number:<6}" + "".join(f"{seconds:>12.3f}" for seconds in medians[-1]), flush=True)
    ours, logs, plain, delta = totals = [sum(times) for times in zip(*medians, strict=True)]
    print("total  " + "".join(f"{seconds:>12.3f}" for seconds in totals))
    print(f"{ours / plain:.2f}x DataFusion's time, {verdict(ours <= 1.2 * plain, 'at most 1.2x')}")
    print(f"{ours / delta:.2f}x delta-rs's time, {verdict(ours < delta, 'under 1x')}")
    print(f"with logs, {logs / plain:.2f}x DataFusion's time and {logs / delta:.2f}x delta-rs's")
