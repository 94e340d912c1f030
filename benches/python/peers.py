"""DuckDB and Polars, answering one JSON request a line on standard input."""

import json
import sys
import time
from functools import cache
from typing import Any

import duckdb
import polars as pl

TEXTS = ["id1", "id2", "id3", "url"]
database = duckdb.connect(config={"preserve_insertion_order": False})


def schema(path: str) -> dict[str, tuple[str, Any]]:
    """Each column's type in DuckDB and in Polars. Being told these saves them guessing."""
    with open(path, encoding="utf-8") as file:
        first = file.readline().strip()
    names = list(json.loads(first)) if path.endswith(".jsonl") else first.split(",")
    known = {"v3": ("DOUBLE", pl.Float64)} | dict.fromkeys(TEXTS, ("VARCHAR", pl.String))
    return {name: known.get(name, ("BIGINT", pl.Int64)) for name in names}


def duckdb_file(path: str) -> str:
    columns = {name: types[0] for name, types in schema(path).items()}
    quoted = path.replace("'", "''")
    if path.endswith(".jsonl"):
        return f"read_json('{quoted}', format='newline_delimited', columns={columns})"
    return f"read_csv('{quoted}', auto_detect=false, header=true, columns={columns})"


def polars_file(path: str) -> pl.LazyFrame:
    columns = {name: types[1] for name, types in schema(path).items()}
    if path.endswith(".jsonl"):
        return pl.scan_ndjson(path, schema=columns)
    return pl.scan_csv(path, schema=columns)


@cache
def duckdb_memory(path: str) -> str:
    table = f"loaded{time.monotonic_ns()}"
    database.execute(f"CREATE TABLE {table} AS FROM {duckdb_file(path)}")
    return table


@cache
def polars_memory(path: str) -> pl.LazyFrame:
    return polars_file(path).collect().rechunk().lazy()


def run_duckdb(request: dict[str, Any]) -> tuple[float, list[float]]:
    by, path = ", ".join(request["by"]), request["path"]
    cells = [f"{name}({field or '*'})" for name, field in request["aggregates"]]
    named = ", ".join(f"{cell} AS c{index}" for index, cell in enumerate(cells))
    source = duckdb_memory(path) if request["in_memory"] else duckdb_file(path)
    start = time.perf_counter()
    database.execute(f"CREATE TEMP TABLE answer AS SELECT {by}, {named} FROM {source} GROUP BY {by}")
    seconds = time.perf_counter() - start
    ends = [f"right({key}, 2)::INT" if key in TEXTS else f"{key} % 100" for key in request["by"]]
    weight = " + ".join(f"{index + 1} * ({end})" for index, end in enumerate(ends))
    sums = ", ".join(f"sum((1 + {weight}) * c{index}::DOUBLE)" for index in range(len(cells)))
    [digest] = database.execute(f"SELECT count(*), {sums} FROM answer").fetchall()
    database.execute("DROP TABLE answer")
    return seconds, list(digest)


def run_polars(request: dict[str, Any]) -> tuple[float, list[float]]:
    cells = [
        (getattr(pl.col(field), name.replace("avg", "mean"))() if field else pl.len()).alias(f"c{index}")
        for index, (name, field) in enumerate(request["aggregates"])
    ]
    source = (polars_memory if request["in_memory"] else polars_file)(request["path"])
    engine = request["engine"].removeprefix("Polars ")
    start = time.perf_counter()
    answer = source.group_by(request["by"]).agg(cells).collect(engine=engine)
    seconds = time.perf_counter() - start
    ends = [
        pl.col(key).str.tail(2).cast(pl.Int64) if key in TEXTS else pl.col(key) % 100
        for key in request["by"]
    ]
    weight = 1 + pl.sum_horizontal((index + 1) * end for index, end in enumerate(ends))
    sums = [(pl.col(f"c{index}").cast(pl.Float64) * weight).sum() for index in range(len(cells))]
    return seconds, [answer.height, *answer.select(sums).row(0)]


def respond(request: dict[str, Any]) -> object:
    """The seconds that a query took, and its rows if it is SQL, or else the digest of its answer."""
    if "sql" in request:
        start = time.perf_counter()
        rows = database.execute(request["sql"]).fetchall()
        return time.perf_counter() - start, rows
    return run_duckdb(request) if request["engine"] == "DuckDB" else run_polars(request)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(respond(json.loads(line)), default=str), flush=True)
