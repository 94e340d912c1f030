"""psycopg 3, against the server that the PG* variables name."""

# Without pytest installed, its decorators have no types.
# mypy: allow-untyped-decorators

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeAlias

import psycopg
import pytest
from psycopg.types import TypeInfo
from psycopg.types.json import Json

Connection: TypeAlias = psycopg.Connection[tuple[Any, ...]]

ENDLESS = (Path(__file__).parent.parent / "endless.sql").read_bytes()
VALUES: dict[str, Any] = {
    "boolean": True,
    "smallint": -32768,
    "integer": 2147483647,
    "bigint": -9223372036854775808,
    "numeric": Decimal("-12345678901234567890.000123"),
    "real": 1.5,
    "double precision": 0.1,
    "text": "it's \\ \"naïve\"\t🍋\n",
    "varchar(5)": "",
    "date": date(1999, 12, 31),
    "timestamp": datetime.fromisoformat("2024-02-29T13:05:00.123456"),
    "timestamptz": datetime(1969, 7, 20, 20, 17, 40, tzinfo=UTC),
    "json": {"a": [1, "two", None]},
}


@pytest.fixture
def db() -> Iterator[Connection]:
    with psycopg.connect(autocommit=True) as db:
        db.execute("CREATE TABLE py_stock (sku text PRIMARY KEY, qty integer NOT NULL)")
        db.execute("INSERT INTO py_stock VALUES (%s, %s), ('limes', 2)", ["figs", 9])
        yield db
        db.execute("DROP TABLE py_stock")


def stock(db: Connection) -> dict[str, int]:
    return {sku: qty for sku, qty in db.execute("SELECT sku, qty FROM py_stock")}


def test_parameters(db: Connection) -> None:
    assert db.execute("UPDATE py_stock SET qty = qty + %s", [1]).rowcount == 2
    rows = db.execute("SELECT sku, qty FROM py_stock WHERE qty > %s", [5])
    assert rows.fetchall() == [("figs", 10)]
    assert [column.name for column in rows.description or []] == ["sku", "qty"]
    listed = db.execute("SELECT qty FROM py_stock WHERE sku = ANY(%s)", [["limes", "x"]])
    assert listed.fetchall() == [(3,)]


def test_rollback_and_savepoints(db: Connection) -> None:
    with db.transaction(force_rollback=True):
        db.execute("DELETE FROM py_stock")
        assert stock(db) == {}
    with db.transaction():
        db.execute("UPDATE py_stock SET qty = 1 WHERE sku = 'figs'")
        with pytest.raises(psycopg.errors.UniqueViolation), db.transaction():
            db.execute("DELETE FROM py_stock WHERE sku = 'limes'")
            db.execute("INSERT INTO py_stock VALUES ('figs', 0)")
    assert stock(db) == {"figs": 1, "limes": 2}


@pytest.mark.parametrize(
    ("sql", "state"),
    [
        ("INSERT INTO py_stock VALUES ('figs', 1)", "23505"),
        ("INSERT INTO py_stock VALUES ('pears', NULL)", "23502"),
        ("SELECT * FROM py_nothing", "42P01"),
        ("SELECT 'py_nothing'::regclass", "42P01"),
        ("SELECT nothing FROM py_stock", "42703"),
        ("SELEC 1", "42601"),
        ("SELECT 1 / (qty - 2) FROM py_stock", "22012"),
    ],
)
def test_an_error_aborts_the_transaction(db: Connection, sql: str, state: str) -> None:
    db.execute("BEGIN")
    with pytest.raises(psycopg.Error) as error:
        db.execute(sql.encode())
    with pytest.raises(psycopg.errors.InFailedSqlTransaction):
        stock(db)
    db.rollback()
    assert error.value.sqlstate == state
    assert stock(db) == {"figs": 9, "limes": 2}


@pytest.mark.parametrize("mark", ["%t", "%b"])
@pytest.mark.parametrize("kind", VALUES)
def test_types(db: Connection, kind: str, mark: str) -> None:
    value = VALUES[kind]
    db.execute(f"CREATE TABLE py_kinds (id integer PRIMARY KEY, v {kind})".encode())
    try:
        insert = f"INSERT INTO py_kinds VALUES (1, {mark}), (2, {mark})".encode()
        db.execute(insert, [Json(value) if kind == "json" else value, None])
        rows = db.execute("SELECT v FROM py_kinds ORDER BY id", binary=mark == "%b")
        (found,), (null,) = rows.fetchall()
        assert (found, type(found), null) == (value, type(value), None)
    finally:
        db.execute("DROP TABLE py_kinds")


@pytest.mark.parametrize("mark", ["%t", "%b"])
def test_intervals(db: Connection, mark: str) -> None:
    span = timedelta(days=3, seconds=5, microseconds=7)
    rows = db.execute(f"SELECT {mark}::interval".encode(), [span], binary=mark == "%b")
    assert rows.fetchall() == [(span,)]


def test_a_prepared_statement_sees_each_write(db: Connection) -> None:
    for qty in range(20):
        db.execute("UPDATE py_stock SET qty = %s", [qty], prepare=True)
        rows = db.execute("SELECT qty FROM py_stock WHERE sku = %s", ["figs"], prepare=True)
        assert rows.fetchall() == [(qty,)]


def test_a_pipeline_is_all_or_nothing(db: Connection) -> None:
    insert = b"INSERT INTO py_stock VALUES (%s, %s)"
    db.cursor().executemany(insert, [(f"sku{n}", n) for n in range(100)])
    with pytest.raises(psycopg.errors.UniqueViolation), db.pipeline():
        for sku in ["pears", "figs", "plums"]:
            db.execute(insert, [sku, 1])
    assert len(stock(db)) == 102


@pytest.mark.parametrize("form", ["text", "binary"])
def test_copy(db: Connection, form: str) -> None:
    rows = [("a\tb\\", 1), ("c\n", 2)]
    with db.cursor().copy(f"COPY py_stock FROM STDIN (FORMAT {form})".encode()) as copy:
        copy.set_types(["text", "int4"])
        for row in rows:
            copy.write_row(row)
    query = "SELECT * FROM py_stock ORDER BY sku LIMIT 2"
    with db.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT {form})".encode()) as copy:
        copy.set_types(["text", "int4"])
        assert list(copy.rows()) == rows


def test_cancel(db: Connection) -> None:
    with ThreadPoolExecutor() as pool:
        running = pool.submit(db.execute, ENDLESS)
        # A request that comes before the query has started does nothing.
        while not wait([running], timeout=0.2).done:
            db.cancel_safe()
    assert isinstance(running.exception(), psycopg.errors.QueryCanceled)
    assert len(stock(db)) == 2


def test_type_information(db: Connection) -> None:
    found = TypeInfo.fetch(db, "integer")
    assert found and (found.name, found.oid, found.array_oid) == ("int4", 23, 1007)
    assert TypeInfo.fetch(db, "hstore") is None


def test_subscribe(db: Connection) -> None:
    with psycopg.connect(autocommit=True) as watcher:
        rows = watcher.cursor().stream("SUBSCRIBE SELECT sku, qty FROM py_stock WHERE qty > %s", [5])
        events = ((row[0], *row[3:]) for row in rows if row[0] != "commit")
        assert [next(events), next(events)] == [("insert", "figs", 9), ("ready", None, None)]
        db.execute("UPDATE py_stock SET qty = 7 WHERE sku = 'limes'")
        assert next(events) == ("insert", "limes", 7)
        db.execute("UPDATE py_stock SET qty = 8 WHERE sku = 'limes'")
        assert next(events) == ("update", "limes", 8)
        db.execute("DELETE FROM py_stock WHERE sku = 'figs'")
        assert next(events)[0] == "remove"
        watcher.cancel_safe()
        with pytest.raises(psycopg.errors.QueryCanceled):
            next(events)
        assert stock(watcher) == {"limes": 8}
