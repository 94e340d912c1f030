"""pandas through SQLAlchemy, against the server that the PG* variables name."""

# Without pytest installed, its decorators have no types.
# mypy: allow-untyped-decorators

from collections.abc import Iterator

import pandas
import pytest
import sqlalchemy
from sqlalchemy import Engine, text
from sqlalchemy.dialects.postgresql.base import PGInspector


# psycopg sends parameters apart from the query, and psycopg2 writes them into its text.
@pytest.fixture(params=["psycopg", "psycopg2"])
def engine(request: pytest.FixtureRequest) -> Iterator[Engine]:
    engine = sqlalchemy.create_engine(f"postgresql+{request.param}://")
    with engine.begin() as db:
        db.execute(
            text(
                "CREATE TABLE pd_sales (shop varchar(9), id integer, total double precision DEFAULT 0,"
                " sold timestamp, PRIMARY KEY (id, shop))"
            )
        )
        db.execute(text("CREATE INDEX pd_by_total ON pd_sales (total, sold)"))
        db.execute(
            text("INSERT INTO pd_sales VALUES (:shop, :id, :total, '2024-03-01 10:00')"),
            [{"shop": "hill", "id": 1, "total": 2.5}, {"shop": "vale", "id": 2, "total": None}],
        )
    yield engine
    with engine.begin() as db:
        db.execute(text("DROP TABLE pd_sales"))
    engine.dispose()


def test_read_sql_with_parameters(engine: Engine) -> None:
    query = "SELECT * FROM pd_sales WHERE id >= %(least)s ORDER BY id"
    frame = pandas.read_sql(query, engine, params={"least": 1})
    assert [dtype.kind for dtype in frame.dtypes] == ["O", "i", "f", "M"]
    assert frame.iloc[0].tolist() == ["hill", 1, 2.5, pandas.Timestamp("2024-03-01 10:00")]
    assert frame["total"].isna().tolist() == [False, True]


def test_a_frame_comes_back_by_the_name_of_its_table(engine: Engine) -> None:
    frame = pandas.DataFrame({"id": [1, 2], "name": ["fig", "it's"], "is_ripe": [True, False], "kg": [0.1, 2.0]})
    # The second time, it finds the table and drops it.
    for _ in range(2):
        frame.to_sql("pd_fruit", engine, index=False, if_exists="replace")
    found = pandas.read_sql("pd_fruit", engine).sort_values("id", ignore_index=True)
    pandas.testing.assert_frame_equal(found, frame)


def test_an_error_rolls_back(engine: Engine) -> None:
    with pytest.raises(sqlalchemy.exc.IntegrityError) as error, engine.begin() as db:
        db.execute(text("DELETE FROM pd_sales WHERE id = 2"))
        db.execute(text("INSERT INTO pd_sales (shop, id) VALUES ('hill', 1)"))
    assert type(error.value.orig).__name__ == "UniqueViolation"
    assert len(pandas.read_sql("SELECT id FROM pd_sales", engine)) == 2


def test_reflection(engine: Engine) -> None:
    inspector = sqlalchemy.inspect(engine)
    assert "pd_sales" in inspector.get_table_names()
    assert not inspector.has_table("pd_nothing")
    table = sqlalchemy.Table("pd_sales", sqlalchemy.MetaData(), schema="public", autoload_with=engine)
    assert [(column.name, str(column.type), column.nullable) for column in table.columns] == [
        ("shop", "VARCHAR(9)", False),
        ("id", "INTEGER", False),
        ("total", "DOUBLE PRECISION", True),
        ("sold", "TIMESTAMP", True),
    ]
    assert table.primary_key.columns.keys() == ["id", "shop"]
    assert [(index.name, index.columns.keys()) for index in table.indexes] == [("pd_by_total", ["total", "sold"])]
    with engine.connect() as db:
        assert db.scalars(sqlalchemy.select(table.c.shop).where(table.c.id == 2)).all() == ["vale"]


def test_reflection_of_every_table_and_view(engine: Engine) -> None:
    with engine.begin() as db:
        db.execute(text("CREATE VIEW pd_big AS SELECT id, total FROM pd_sales WHERE total > 2"))
    try:
        metadata = sqlalchemy.MetaData()
        metadata.reflect(engine, views=True)
        assert metadata.tables["pd_sales"].primary_key.columns.keys() == ["id", "shop"]
        assert metadata.tables["pd_big"].columns.keys() == ["id", "total"]
        assert "total > 2" in sqlalchemy.inspect(engine).get_view_definition("pd_big")
        assert pandas.read_sql_table("pd_big", engine).to_dict("list") == {"id": [1], "total": [2.5]}
    finally:
        with engine.begin() as db:
            db.execute(text("DROP VIEW pd_big"))


def test_there_are_no_domains_or_enums(engine: Engine) -> None:
    # SQLAlchemy 2.0 asks for both whenever it reflects columns.
    inspector = sqlalchemy.inspect(engine)
    assert isinstance(inspector, PGInspector)
    assert inspector.get_domains(schema="*") == []
    assert inspector.get_enums(schema="*") == []
