// node-postgres, against the server that the PG* variables name.

import assert from "node:assert/strict";
import { on } from "node:events";
import { afterEach, beforeEach, test } from "node:test";

import pg from "pg";

let db;

beforeEach(async () => {
  db = new pg.Client();
  await db.connect();
  await db.query("CREATE TABLE node_stock (sku text PRIMARY KEY, qty integer NOT NULL)");
  await db.query("INSERT INTO node_stock VALUES ($1, $2), ('limes', 2)", ["figs", 9]);
});

afterEach(async () => {
  await db.query("ROLLBACK; DROP TABLE node_stock");
  await db.end();
});

async function rows(text, values) {
  return (await db.query({ text, values, rowMode: "array" })).rows;
}

test("parameters", async () => {
  const { command, rowCount } = await db.query("UPDATE node_stock SET qty = qty + $1", [1]);
  assert.deepEqual([command, rowCount], ["UPDATE", 2]);
  assert.deepEqual((await db.query("SELECT * FROM node_stock WHERE qty > $1", [5])).rows, [{ sku: "figs", qty: 10 }]);
  assert.deepEqual(await rows("SELECT qty FROM node_stock WHERE sku = ANY($1)", [["limes", 'a "b"']]), [[3]]);
});

test("an error aborts the transaction, and a rollback undoes it", async () => {
  await db.query("BEGIN");
  await db.query("DELETE FROM node_stock WHERE sku = $1", ["limes"]);
  await assert.rejects(db.query("INSERT INTO node_stock VALUES ($1, 1)", ["figs"]), { code: "23505" });
  await assert.rejects(db.query("SELECT 1"), { code: "25P02" });
  await db.query("ROLLBACK");
  assert.deepEqual(await rows("SELECT count(*) FROM node_stock"), [["2"]]);
});

test("each type comes back, and so does null", async () => {
  const values = {
    boolean: false,
    smallint: -7,
    integer: 2147483647,
    bigint: "9223372036854775807",
    numeric: "12345678901234567890.000123",
    real: 1.5,
    "double precision": 0.1,
    text: "it's \\ 🍋\n",
    "varchar(5)": "007",
    date: new Date(1999, 11, 31),
    timestamp: new Date(2024, 1, 29, 13, 5, 0, 123),
    timestamptz: new Date("1969-07-20T20:17:40Z"),
    json: { a: [1, "two", null] },
  };
  for (const [type, value] of Object.entries(values)) {
    await db.query(`CREATE TABLE node_kinds (id integer PRIMARY KEY, v ${type})`);
    await db.query("INSERT INTO node_kinds VALUES (1, $1), (2, $2)", [value, null]);
    assert.deepEqual(await rows("SELECT v FROM node_kinds ORDER BY id"), [[value], [null]], type);
    await db.query("DROP TABLE node_kinds");
  }
  const [[span]] = await rows("SELECT $1::interval", ["1 month 2 days 3 hours"]);
  assert.deepEqual({ ...span }, { months: 1, days: 2, hours: 3 });
});

test("results in binary", async () => {
  const text = "SELECT sku, qty, qty > 5 AS is_many FROM node_stock WHERE sku = $1";
  const result = await db.query({ text, values: ["figs"], binary: true });
  assert.deepEqual(result.rows, [{ sku: "figs", qty: 9, is_many: true }]);
});

test("a prepared statement runs many times", async () => {
  const text = "UPDATE node_stock SET qty = qty + $1 WHERE sku = 'limes' RETURNING qty";
  for (let qty = 3; qty < 23; qty++) {
    assert.deepEqual((await db.query({ name: "add", text, values: [1] })).rows, [{ qty }]);
  }
});

test("several statements in one query", async () => {
  const [removed, left] = await db.query("DELETE FROM node_stock WHERE qty < 5; SELECT sku FROM node_stock");
  assert.deepEqual([removed.rowCount, left.rows], [1, [{ sku: "figs" }]]);
});

test("information_schema", async () => {
  const text = `SELECT column_name, data_type FROM information_schema.columns
    WHERE table_schema = current_schema() AND table_name = $1 ORDER BY ordinal_position`;
  assert.deepEqual(await rows(text, ["node_stock"]), [["sku", "text"], ["qty", "integer"]]);
});

test("subscribe", async (context) => {
  const watcher = new pg.Client();
  await watcher.connect();
  context.after(() => watcher.end());
  const query = watcher.query(new pg.Query("SUBSCRIBE SELECT sku, qty FROM node_stock WHERE qty > $1", [5]));
  const events = on(query, "row");
  async function next() {
    const [{ event, sku, qty }] = (await events.next()).value;
    return event === "commit" ? next() : [event, sku, qty];
  }
  assert.deepEqual([await next(), await next()], [["insert", "figs", 9], ["ready", null, null]]);
  await db.query("UPDATE node_stock SET qty = 6 WHERE sku = 'figs'");
  assert.deepEqual(await next(), ["update", "figs", 6]);
  await db.query("DELETE FROM node_stock");
  assert.equal((await next())[0], "remove");
});
