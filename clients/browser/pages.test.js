// What a page can and cannot do, in a real browser.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { READ_TOKEN, Scene, TLS, TOKENS, WRITE_TOKEN, eventually, freePort } from "./scene.js";

const QUERY = "SELECT sku, qty FROM stock";
const LIVE_PATH = `/sql?watch&q=${encodeURIComponent(QUERY)}`;

async function open(browser, url) {
  const page = await browser.newPage();
  await page.goto(url);
  return page;
}

/** Has `page` keep a result by the manual's function `name`. Gives a function that waits until that has some rows. */
async function keep(page, name, target) {
  const rows = await page.evaluateHandle(
    ([name, target, token]) => {
      const rows = new Map();
      window[name](target, token, ({ event, key, value }) => {
        if (event === "reset") rows.clear();
        else if (event === "remove") rows.delete(JSON.stringify(key));
        else if (value) rows.set(JSON.stringify(key), `${value.sku} ${value.qty}`);
      });
      return rows;
    },
    [name, target, READ_TOKEN],
  );
  const held = () => rows.evaluate((rows) => [...rows.values()].sort().join(", "));
  return (wanted) => eventually(`the page shows ${wanted}`, async () => (await held()) === wanted);
}

/** keyfold with tokens behind nginx, and a browser. Pages at `site` and `otherSite` are allowed. */
async function behindNginx(t, settings) {
  const [scene, port, upstream] = [new Scene(t), await freePort(), await freePort()];
  const [site, otherSite] = [`https://localhost:${port}`, `https://127.0.0.1:${port}`];
  const serve = () => scene.keyfold(upstream, [...TOKENS, "--allow-origin", site, "--allow-origin", otherSite]);
  const stop = await serve();
  await scene.nginx(port, upstream, settings);
  return { scene, site, otherSite, serve, stop, browser: await scene.chromium() };
}

const count = (text, pattern) => text.match(pattern)?.length ?? 0;

test("an EventSource follows a live query through nginx with TLS and a token, across restarts", async (t) => {
  const { scene, site, serve, browser, stop: stopFirst } = await behindNginx(t, "documented");
  const page = await open(browser, site);
  const shows = await keep(page, "watch", QUERY);
  await shows("figs 9");
  scene.sql("INSERT INTO stock VALUES ('limes', 2)");
  await shows("figs 9, limes 2");

  let stop = stopFirst;
  const retries = () => count(scene.accessLog(), /GET \/sql\S* HTTP\/2.0" 200 12 /g);
  for (const [signal, gone, left] of [["SIGTERM", "figs", "limes 2"], ["SIGKILL", "limes", ""]]) {
    const before = retries();
    await stop(signal);
    await eventually("nginx answers in keyfold's place", () => retries() > before);
    assert.equal(await page.evaluate(async () => (await fetch("/sql", { method: "POST" })).status), 502);
    scene.sql(`DELETE FROM stock WHERE sku = '${gone}'`);
    stop = await serve();
    await shows(left);
  }

  const put = (headers) =>
    page.evaluate(async (headers) => {
      return (await fetch("/tables/stock/rows/yams", { method: "PUT", headers, body: '{"sku":"yams","qty":1}' })).status;
    }, headers);
  assert.equal(await put({}), 403, "the cookie does not write");
  assert.equal(await put({ Authorization: `Bearer ${WRITE_TOKEN}` }), 204);
  await shows("yams 1");
  assert.equal(await page.evaluate(() => document.cookie), "");
  assert.equal(count(scene.accessLog(), /POST \/ticket/g), 1);
  assert.doesNotMatch(scene.accessLog(), /the-token|ticket=/);
});

for (const settings of ["defaults", "documented"]) {
  test(`a page on another site outlasts a restart and its ticket, with nginx's ${settings} settings`, async (t) => {
    const { scene, site, otherSite, serve, stop, browser } = await behindNginx(t, settings);
    const shows = await keep(await open(browser, otherSite), "follow", site + LIVE_PATH);
    await shows("figs 9");

    // Its first ticket is one for a token that the server then gives up.
    await stop();
    await eventually("nginx answers in keyfold's place", () => /" (502 \d+|200 12) /.test(scene.accessLog()));
    scene.sql("UPDATE stock SET qty = 8");
    writeFileSync(join(scene.folder, "read.token"), "another-token-for-reading");
    const stopChanged = await serve();
    await eventually("the page is refused", () => /POST \/ticket\S* \S+ 401 /.test(scene.accessLog()));
    await shows("figs 9");

    await stopChanged();
    scene.sql("DELETE FROM stock; INSERT INTO stock VALUES ('limes', 2)");
    writeFileSync(join(scene.folder, "read.token"), READ_TOKEN);
    await serve();
    await shows("limes 2");
    assert.doesNotMatch(scene.accessLog(), /the-token/);
  });
}

test("four tabs with three streams each share HTTP/2, and still write with an ETag", async (t) => {
  const [scene, port, pages] = [new Scene(t), await freePort(), await freePort()];
  const [server, site] = [`https://localhost:${port}`, `https://127.0.0.1:${pages}`];
  await scene.keyfold(port, [...TOKENS, ...TLS, "--allow-origin", site]);
  await scene.nginx(pages, port, "defaults");
  const browser = await scene.chromium();
  const streams = [];
  for (let tab = 0; tab < 4; tab++) {
    const page = await open(browser, site);
    for (let stream = 0; stream < 3; stream++) streams.push(await keep(page, "follow", server + LIVE_PATH));
  }
  await Promise.all(streams.map((shows) => shows("figs 9")));

  const statuses = await browser.pages()[0].evaluate(
    async ([row, token]) => {
      const headers = { Authorization: `Bearer ${token}` };
      headers["If-Match"] = (await fetch(row, { headers })).headers.get("ETag");
      const put = async () => (await fetch(row, { method: "PUT", headers, body: '{"sku":"figs","qty":1}' })).status;
      return [await put(), await put()];
    },
    [`${server}/tables/stock/rows/figs`, WRITE_TOKEN],
  );
  assert.deepEqual(statuses, [204, 412]);
  await Promise.all(streams.map((shows) => shows("figs 1")));
});

test("a foreign page cannot write, even to a server with no token", async (t) => {
  const [scene, port, pages] = [new Scene(t), await freePort(), await freePort()];
  const [server, allowed, foreign] = [`http://localhost:${port}`, `https://localhost:${pages}`, `https://127.0.0.1:${pages}`];
  await scene.keyfold(port, ["--allow-origin", allowed]);
  await scene.nginx(pages, port, "documented");
  const browser = await scene.chromium();
  const post = (url) => fetch(url, { method: "POST", mode: "no-cors", body: "DELETE FROM stock" }).then(() => {});
  const remove = (url) => fetch(url, { method: "DELETE" }).then((reply) => reply.status, () => "blocked");

  const page = await open(browser, foreign);
  await page.evaluate(post, `${server}/sql`);
  assert.equal(await page.evaluate(remove, `${server}/tables/stock/rows/figs`), "blocked");
  // To this page the proxy is its own origin, as it would be after DNS rebinding.
  assert.equal(await page.evaluate(remove, "/tables/stock/rows/figs"), 403);
  const rebound = await open(browser, `http://rebound.test:${port}/tables`);
  assert.equal(await rebound.evaluate(remove, "/tables/stock/rows/figs"), 403);

  // A form of plain text sends NAME=VALUE. Under the second policy its origin is `null`.
  const submit = async (site, method, policy) => {
    const page = await open(browser, site);
    await page.setContent(`<meta name="referrer" content="${policy}">
      <form action="${server}/sql" method="${method}" enctype="text/plain">
      <input name="${method === "get" ? "q" : "DELETE FROM stock --"}" value="DELETE FROM stock"><button>Go</button></form>`);
    const [response] = await Promise.all([page.waitForResponse((it) => it.url().startsWith(server)), page.click("button")]);
    return response.status();
  };
  for (const [method, policy] of [["post", "unsafe-url"], ["post", "no-referrer"], ["get", "no-referrer"]]) {
    assert.equal(await submit(foreign, method, policy), 403, `${method} ${policy}`);
  }
  assert.equal(scene.sql(QUERY), '{"sku":"figs","qty":9}');

  assert.equal(await submit(allowed, "post", "unsafe-url"), 200);
  assert.equal(scene.sql(QUERY), "");
});
