// The package as its users get it, outside the checkout.

import assert from "node:assert/strict";
import { execFile, spawn, spawnSync } from "node:child_process";
import {
  cpSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "node:test";
import { promisify } from "node:util";
import { eventually, freePort, HOST, inTurn, ROOT, Server } from "./servers.mjs";

const PACKAGE = join(ROOT, "clients/node");
const installed = (path) => join(PACKAGE, "node_modules", path);
const run = async (cwd, program, ...args) =>
  (await promisify(execFile)(program, args, { cwd })).stdout.trim();

const USE = `const { Limiter } = require("redis-rl");
for (const name of ["express", "fastify", "fetch"]) require("redis-rl/" + name);
import("redis-rl").then(async (imported) => {
  const { remaining } = await Limiter.fromUrl("memory://").hit("a", "5/hour");
  console.log(imported.Limiter === Limiter, remaining);
});`;

const TYPED = `import express from "express";
import { byUser, Identity, Limiter, Rule } from "redis-rl";
import { rateLimit } from "redis-rl/express";
import { rateLimit as wrap } from "redis-rl/fetch";
const limiter = Limiter.fromUrl("memory://");
const rules = ["1/s", new Rule("9/day", { key: byUser, limit: (req: express.Request) => req.query.a ? 1 : null })];
express().use(rateLimit({ limiter, rules, key: (req) => req.hostname }), (req, res) => res.json(req.rateLimit?.limit));
wrap({ limiter, rules: "1/s", peer: (_, ip) => ip }, (_: Request, ip: string) => new Response(ip));
const left: number = (await limiter.hit([[new Identity("ip", "::1"), "1/s"]], { cost: 2 })).remaining;
const text: string = await limiter.acquire("a", "1 concurrent", { timeoutMs: left }, async () => "a");
// @ts-expect-error
limiter.hit(text, "1/s", { cost: "two" });`;

function project(t) {
  const folder = mkdtempSync(join(tmpdir(), "rl-node-"));
  t.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "package.json"), '{ "private": true }');
  return folder;
}

test("from npm pack: require, import, the declarations and the manual's examples", async (t) => {
  const folder = project(t);
  const file = await run(
    PACKAGE,
    "npm",
    "pack",
    "--silent",
    "--ignore-scripts",
    "--pack-destination",
    folder,
  );
  await run(folder, "npm", "install", "--prefer-offline", "--no-audit", `./${file}`);
  assert.equal(await run(folder, process.execPath, "-e", USE), "true 4");
  assert.match(
    readFileSync(join(folder, "node_modules/redis-rl/LICENSE-MIT"), "utf8"),
    /Permission/,
  );

  for (const name of ["express", "@types"])
    symlinkSync(installed(name), join(folder, "node_modules", name));
  writeFileSync(join(folder, "typed.mts"), TYPED);
  await run(
    folder,
    installed(".bin/tsc"),
    ..."--strict --noEmit --module node20 --types node typed.mts".split(" "),
  );

  const [, unitTest] = /```js\n(.*?)```/s.exec(readFileSync(join(ROOT, "docs/testing.md"), "utf8"));
  await run(folder, process.execPath, "--input-type=module", "-e", unitTest);

  const [, example] = /```js\n(.*?)```/s.exec(readFileSync(join(ROOT, "docs/node.md"), "utf8"));
  writeFileSync(join(folder, "example.mjs"), example);
  const [server, port] = [await Server.start(t), await freePort()];
  const env = { ...process.env, REDIS_URL: server.url, PORT: port };
  const app = spawn(process.execPath, ["example.mjs"], { cwd: folder, env, stdio: "ignore" });
  t.after(() => app.kill());
  const send = (path, method) => fetch(`http://${HOST}:${port}${path}`, { method });
  assert.deepEqual(await (await eventually(() => send("/").catch(() => false))).json(), {
    remaining: 99,
  });
  // The example keeps the default deadline. If a busy machine misses it, both stores admit five.
  const logins = await inTurn(11, async () => (await send("/login", "POST")).status);
  assert.deepEqual([logins[4], logins[10]], [200, 429]);
  assert.ok(await server.calls("rl.hit"));
});

test("from a git URL, with pnpm", async (t) => {
  const [repository, folder] = [project(t), project(t)];
  const copy = join(repository, "clients/node");
  mkdirSync(copy, { recursive: true });
  const files = await run(PACKAGE, "git", "ls-files", "--cached", "--others", "--exclude-standard");
  for (const file of files.split("\n")) cpSync(join(PACKAGE, file), join(copy, file));
  const author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
  for (const args of [["init"], ["add", "."], [...author, "commit", "-m", "The client"]]) {
    await run(repository, "git", ...args);
  }
  const commit = await run(repository, "git", "rev-parse", "HEAD");
  const url = `git+file://${repository}#${commit}&path:clients/node`;
  await run(folder, installed(".bin/pnpm"), "add", `--allow-build=redis-rl@${url}`, url);
  assert.equal(await run(folder, process.execPath, "-e", USE), "true 4");
});

test("the build refuses a Node older than 20", (t) => {
  const folder = mkdtempSync(join(tmpdir(), "rl-node-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const check = (version) => {
    const pretend = `Object.defineProperty(process.versions, "node", { value: "${version}" })`;
    writeFileSync(join(folder, "old.cjs"), pretend);
    const env = { ...process.env, NODE_OPTIONS: `--require "${join(folder, "old.cjs")}"` };
    return spawnSync(join(ROOT, "scripts/need.sh"), ["node"], { env, encoding: "utf8" });
  };
  assert.equal(check("20.0.0").status, 0);
  const { status, stderr } = check("18.20.4");
  assert.equal(status, 1);
  assert.match(stderr, /Node 20 or later is needed/);
});
