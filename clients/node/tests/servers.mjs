// Real servers on free loopback ports, stopped by their process ids.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Redis } from "ioredis";
import { Limiter } from "redis-rl";

export const HOST = "127.0.0.1";
export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
export const MODULE = process.env.RL_MODULE || join(ROOT, "librl.so");
/** For tests that are not about outages: a busy machine must not cause one. */
export const PATIENT = { deadlineMs: 20_000 };

/** What `rl ban --ip` stores for 203.0.0.0/16 and 2001:db8:5::/48, without an end. */
export const BAN_LIST = Buffer.from(
  "524c4e019e6aa17268e04c18" +
    "00000000000000000000ffffcb00000070ffffffffffffffff" +
    "20010db800050000000000000000000030ffffffffffffffff",
  "hex",
);

/** `wanted`, or any port for 0. Rejects if it is taken. */
export async function freePort(wanted = 0) {
  const listener = createServer().listen(wanted, HOST);
  await once(listener, "listening");
  const { port } = listener.address();
  await new Promise((done) => listener.close(done));
  return port;
}

/** A port for a node of a cluster. The nodes talk to each other on one that is 10,000 higher. */
export const freeNodePort = async () =>
  (await eventually(async () => freePort((await freePort()) + 10_000).catch(() => false))) - 10_000;

/** Waits until `condition` gives something true, and returns that. */
export async function eventually(condition) {
  for (const end = performance.now() + 60_000; performance.now() < end; await sleep(20)) {
    const result = await condition();
    if (result) return result;
  }
  throw new Error(`never true: ${condition}`);
}

export class Server {
  static async start(t, config = "", { module = true, sentinel = false, port = 0 } = {}) {
    const server = new Server();
    server.port = await freePort(port);
    server.url = `redis://${HOST}:${server.port}`;
    server.folder = mkdtempSync(join(tmpdir(), "rl-node-"));
    server.arguments = ["redis.conf", ...(sentinel ? ["--sentinel"] : [])];
    const lines = [`bind ${HOST}`, `port ${server.port}`, config];
    if (!sentinel) lines.push('save ""', "repl-diskless-sync-delay 0");
    if (module && !sentinel) lines.push(`loadmodule "${MODULE}"`);
    writeFileSync(join(server.folder, "redis.conf"), lines.join("\n"));
    t.after(async () => {
      await server.stop();
      rmSync(server.folder, { recursive: true });
    });
    await server.start();
    return server;
  }

  async start() {
    const program = process.env.RL_SERVER || "redis-server";
    this.process = spawn(program, this.arguments, { cwd: this.folder, stdio: "ignore" });
    await once(this.process, "spawn");
    // It reconnects, since a sentinel closes the connections of the servers that it changes.
    const options = {
      retryStrategy: () => 20,
      maxRetriesPerRequest: null,
      enableReadyCheck: false,
    };
    this.admin = new Redis(this.port, HOST, { ...options, protocol: 2 }).on("error", () => {});
    const ended = once(this.process, "exit").then(() => true);
    if (
      await Promise.race([
        ended,
        this.admin.ping().then(
          () => false,
          () => false,
        ),
      ])
    ) {
      throw new Error(`${program} did not start with ${MODULE}`);
    }
  }

  async stop() {
    this.admin?.disconnect();
    if (this.process.kill("SIGKILL")) await once(this.process, "exit");
  }

  freeze() {
    this.process.kill("SIGSTOP");
  }

  resume() {
    this.process.kill("SIGCONT");
  }

  async calls(command) {
    const stats = await this.admin.info("commandstats");
    return Number(new RegExp(`cmdstat_${command}:calls=(\\d+)`, "i").exec(stats)?.[1] ?? 0);
  }
}

/** A limiter that is closed after the test. Its `log` has the lines that it wrote. */
export function open(t, server, options = {}) {
  const log = [];
  const logger = { warn: (line) => log.push(line), error: (line) => log.push(line) };
  const all = { logger, ...options };
  const limiter =
    typeof server === "string" ? Limiter.fromUrl(server, all) : new Limiter(server, all);
  t.after(() => limiter.close());
  return Object.assign(limiter, { log });
}

/** Waits until Redis decides for this identity. */
export const connected = (limiter, who = "anyone") =>
  eventually(async () => !(await limiter.peek(who, "1/second")).degraded);

export const times = (count, call) => Promise.all(Array.from({ length: count }, (_, i) => call(i)));

export async function inTurn(count, call) {
  const results = [];
  for (let i = 0; i < count; i++) results.push(await call(i));
  return results;
}

export const passed = (decisions) => decisions.filter(({ allowed }) => allowed).length;

export async function used(limiter, who) {
  return (await limiter.usage(who)).rules.map((rule) => rule.used);
}

/** Waits until an identity's counts are these, as when what was owed has been paid. */
export const comesTo = (limiter, who, counts) =>
  eventually(async () => String(await used(limiter, who).catch(() => "down")) === String(counts));

/** Runs a program with few descriptors, and a limiter that it never closes. Returns its output. */
export async function program(server, deadlineMs, code) {
  const make = typeof server === "string" ? "Limiter.fromUrl" : "new Limiter";
  const start = `const { Limiter } = require("redis-rl");
    const limiter = ${make}(${JSON.stringify(server)}, { deadlineMs: ${deadlineMs} });`;
  const args = ["-c", 'ulimit -n 100; exec "$@"', "sh", process.execPath, "-e", `${start} ${code}`];
  return (await promisify(execFile)("sh", args, { timeout: 60_000 })).stdout.trim();
}

/** A relay to `port` whose open connections can be made to lose their replies. */
export async function relay(t, port, onRequest = () => {}) {
  const pairs = [];
  const listener = createServer((near) => {
    const far = connect(port, HOST);
    for (const socket of [near, far]) socket.on("error", () => {});
    near.pipe(far).pipe(near);
    near.on("data", (bytes) => onRequest(String(bytes)));
    pairs.push({ near, far });
  }).listen(0, HOST);
  await once(listener, "listening");
  t.after(() => {
    listener.close();
    for (const { near, far } of pairs) for (const socket of [near, far]) socket.destroy();
  });
  const onReply = (act) => {
    for (const { near, far } of pairs)
      far
        .unpipe()
        .on("data", () => act(near))
        .resume();
  };
  return { url: `redis://${HOST}:${listener.address().port}`, onReply };
}
