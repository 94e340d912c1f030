// A store in a temporary folder, and the programs around it: keyfold, nginx and Chromium.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export const READ_TOKEN = "the-token-for-reading";
export const WRITE_TOKEN = "the-token-for-writing";
export const TOKENS = ["--read-token-file", "read.token", "--write-token-file", "write.token"];
export const TLS = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"];

/** Long enough that only a hang reaches it. */
const PATIENCE_MS = 120_000;
const KEYFOLD = fileURLToPath(new URL("../../target/debug/keyfold", import.meta.url));
const MANUAL = readFileSync(new URL("../../docs/http.md", import.meta.url), "utf8");

/**
 * The manual's blocks of code in `language`.
 * @param {string} language
 */
function documented(language) {
  return MANUAL.split(`\n\`\`\`${language}\n`).slice(1).map((rest) => rest.split("\n```")[0]).join("\n");
}

/**
 * @param {string} what
 * @param {() => boolean | Promise<boolean>} holds
 */
export async function eventually(what, holds) {
  for (const start = Date.now(); !(await holds()); await sleep(20)) {
    if (Date.now() - start > PATIENCE_MS) throw new Error(`it never came to hold: ${what}`);
  }
}

// These lie below the ports that the system hands out, so none goes to another socket before its program listens.
let lastPort = 20000 + (process.pid % 10000);

export async function freePort() {
  for (;;) {
    const port = ++lastPort;
    const server = createServer().listen(port, "127.0.0.1");
    if (await once(server, "listening").then(() => true, () => false)) {
      await once(server.close(), "close");
      return port;
    }
  }
}

/** @param {number} port */
async function isListening(port) {
  const socket = connect(port, "127.0.0.1");
  return once(socket, "connect").then(() => true, () => false).finally(() => socket.destroy());
}

export class Scene {
  folder = mkdtempSync(join(tmpdir(), "keyfold-browser-"));
  /** @type {(() => Promise<unknown>)[]} */
  #stops = [];

  /**
   * Its store has the table `stock`, with one row.
   * @param {import("node:test").TestContext} test It ends with this test.
   */
  constructor(test) {
    test.after(async () => {
      for (const stop of this.#stops.reverse()) await stop();
      rmSync(this.folder, { recursive: true });
    });
    writeFileSync(join(this.folder, "read.token"), READ_TOKEN, { mode: 0o600 });
    writeFileSync(join(this.folder, "write.token"), WRITE_TOKEN, { mode: 0o600 });
    const certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost";
    execFileSync("openssl", certify.split(" "), { cwd: this.folder, stdio: "pipe" });
    this.sql("CREATE TABLE stock (sku text PRIMARY KEY, qty integer); INSERT INTO stock VALUES ('figs', 9)");
  }

  /**
   * Runs `statements` on the store itself, and gives what they print.
   * @param {string} statements
   */
  sql(statements) {
    return execFileSync(KEYFOLD, ["--store", "store", "sql", statements], { cwd: this.folder, encoding: "utf8" }).trim();
  }

  /**
   * Starts a writable server, and gives the function that stops it.
   * @param {number} port
   * @param {string[]} flags
   */
  keyfold(port, flags) {
    return this.#start(port, KEYFOLD, ["--store", "store", "serve", "--writable", "--listen", "0", "--http", `${port}`, ...flags]);
  }

  /**
   * Starts nginx with TLS and an empty page at `/`. It passes requests on as the manual says, or else by its defaults.
   * @param {number} port
   * @param {number} upstream
   * @param {"documented" | "defaults"} settings
   */
  nginx(port, upstream, settings) {
    const routes = { documented: documented("nginx"), defaults: "location / { proxy_pass http://127.0.0.1:7182; }" };
    const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`);
    const configuration = `
      daemon off; master_process off; pid nginx.pid; error_log error.log; events {}
      http {
        access_log access.log; ${temporary.join(" ")}
        server {
          listen 127.0.0.1:${port} ssl http2; ssl_certificate cert.pem; ssl_certificate_key key.pem;
          location = / { default_type text/html; return 200 "<!doctype html>"; }
          ${routes[settings].replace(":7182", `:${upstream}`)}
        }
      }`;
    writeFileSync(join(this.folder, "nginx.conf"), configuration);
    return this.#start(port, "nginx", ["-p", this.folder, "-c", "nginx.conf", "-e", "error.log"]);
  }

  /** The requests that nginx has finished, one a line. */
  accessLog() {
    return readFileSync(join(this.folder, "access.log"), "utf8");
  }

  /** Starts Chromium, whose every page has the manual's functions. To it, `rebound.test` is this machine. */
  async chromium() {
    const browser = await chromium.launch({
      executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
      args: ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP rebound.test 127.0.0.1"],
    });
    this.#stops.push(() => browser.close());
    const context = await browser.newContext({ ignoreHTTPSErrors: true });
    context.setDefaultTimeout(PATIENCE_MS);
    await context.addInitScript(`${documented("js")}\nObject.assign(window, { watch, follow });`);
    return context;
  }

  /**
   * @param {number} port Where it will listen.
   * @param {string} program
   * @param {string[]} args
   */
  async #start(port, program, args) {
    const child = spawn(program, args, { cwd: this.folder, stdio: ["ignore", "ignore", "inherit"] });
    const ended = once(child, "exit");
    const stop = (/** @type {NodeJS.Signals} */ signal = "SIGTERM") => {
      child.kill(signal);
      return ended;
    };
    this.#stops.push(stop);
    await eventually(`${program} listens`, () => {
      if (child.exitCode !== null) throw new Error(`${program} ended with the status ${child.exitCode}`);
      return isListening(port);
    });
    return stop;
  }
}
