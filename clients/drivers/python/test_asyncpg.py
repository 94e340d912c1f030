"""asyncpg, which takes every type from the server and speaks only binary."""

import asyncio
from datetime import date
from decimal import Decimal

import asyncpg
import pytest


async def use_a_pool() -> None:
    rows = [(1, "figs", Decimal("1.25"), date(2024, 2, 29)), (2, None, None, None)]
    async with asyncpg.create_pool(min_size=1, max_size=1) as pool:
        await pool.execute("CREATE TABLE apg_stock (id bigint PRIMARY KEY, sku text, price numeric, day date)")
        await pool.executemany("INSERT INTO apg_stock VALUES ($1, $2, $3, $4)", rows[:1])
        await pool.copy_records_to_table("apg_stock", records=rows[1:])
        async with pool.acquire() as db:
            with pytest.raises(asyncpg.UniqueViolationError):
                async with db.transaction():
                    await db.execute("DELETE FROM apg_stock WHERE id = $1", 2)
                    await db.execute("INSERT INTO apg_stock (id) VALUES ($1)", 1)
        found = await pool.fetch("SELECT * FROM apg_stock WHERE id > $1 ORDER BY id", 0)
        assert [tuple(row) for row in found] == rows
        await pool.execute("DROP TABLE apg_stock")


def test_a_pool() -> None:
    asyncio.run(use_a_pool())
