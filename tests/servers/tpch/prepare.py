"""Makes TPC-H's data, the inputs that build merge-on-read tables of it, and DuckDB's answers.

    python prepare.py FOLDER SCALE_FACTOR

For each table T it writes `T.parquet`, the true rows, and three inputs. `T.first.parquet` lacks some rows,
has some wrong and has some too many; upserting `T.upsert.parquet` and deleting `T.delete.parquet` makes it
true. So a reader that passes over a log file gets wrong answers. `tpch.json` holds keys, queries and answers.
"""

import json
import subprocess
import sys
from pathlib import Path

import duckdb

# Each table's key, and a column that is wrong in some of the first rows, with its wrong value.
TABLES = {
    "region": (["r_regionkey"], "r_name", "'NOWHERE'"),
    "nation": (["n_nationkey"], "n_name", "'NOWHERE'"),
    "supplier": (["s_suppkey"], "s_nationkey", "0"),
    "customer": (["c_custkey"], "c_mktsegment", "'BUILDING'"),
    "part": (["p_partkey"], "p_size", "15"),
    "partsupp": (["ps_partkey", "ps_suppkey"], "ps_supplycost", "0.01"),
    "orders": (["o_orderkey"], "o_orderpriority", "'1-URGENT'"),
    "lineitem": (["l_orderkey", "l_linenumber"], "l_discount", "0.06"),
}


def write_inputs(database: duckdb.DuckDBPyConnection, folder: Path, table: str) -> None:
    """Of every 101 keys, one is wrong at first, one is missing and one has a twin that must go."""
    key, column, wrong = TABLES[table]
    lot = f"{key[0]} % 101"
    twins = f"SELECT * REPLACE (-{key[0]} - 1 AS {key[0]}) FROM {table} WHERE {lot} = 4"
    spoiled = f"CASE WHEN {lot} = 2 THEN {wrong} ELSE {column} END AS {column}"
    inputs = {
        "first": f"SELECT * REPLACE ({spoiled}) FROM {table} WHERE {lot} <> 3 UNION ALL {twins}",
        "upsert": f"SELECT * FROM {table} WHERE {lot} IN (2, 3)",
        "delete": f"SELECT {', '.join(key)} FROM ({twins})",
    }
    for name, query in inputs.items():
        database.sql(query).write_parquet(str(folder / f"{table}.{name}.parquet"))


def main() -> None:
    folder, scale = Path(sys.argv[1]), sys.argv[2]
    generator = Path(sys.executable).with_name("tpchgen-cli")
    options = ["--scale-factor", scale, "--compression", "ZSTD(1)", "--output-dir", str(folder), "--quiet"]
    subprocess.run([str(generator), "parquet", *options], check=True)

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    for table in TABLES:
        database.read_parquet(str(folder / f"{table}.parquet")).create_view(table)
        write_inputs(database, folder, table)

    texts = Path(__file__).with_name("queries.sql").read_text().split(";")[:-1]
    queries = [{"sql": sql.strip(), "rows": database.execute(sql).fetchall()} for sql in texts]
    keys = {table: key for table, (key, _, _) in TABLES.items()}
    (folder / "tpch.json").write_text(json.dumps({"keys": keys, "queries": queries}, default=str))


if __name__ == "__main__":
    main()
