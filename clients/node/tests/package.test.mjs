// The package as its users get it, outside the checkout.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "node:test";
import { installed, PACKAGE, project, run, USE } from "./projects.mjs";
import { eventually, freePort, HOST, inTurn, ROOT, Server } from "./servers.mjs";

const TYPED = `import express from "express";
import { byUser, Identity, Limiter, Rule } from "redis-rl";
import { rateLimit } from "redis-rl/express";
import { rateLimit as wrap } from "redis-rl/fetch";
import { Controller, Get, UseGuards } from "@nestjs/common";
import { Hono } from "hono";
import { rateLimit as forHono } from "redis-rl/hono";
import { RateLimit, RateLimitGuard } from "redis-rl/nestjs";
const limiter = Limiter.fromUrl("memory://");
new Hono().get("/", forHono({ limiter, rules: "1/s", key: (c) => c.req.query("a") }), (c) => c.json(c.get("rateLimit")?.limit));
@Controller() @UseGuards(new RateLimitGuard({ limiter })) @RateLimit({ rules: "1/s" })
class Routes { @Get() @RateLimit(false) health() {} }
const rules = ["1/s", new Rule("9/day", { key: byUser, limit: (req: express.Request) => req.query.a ? 1 : null })];
express().use(rateLimit({ limiter, rules, key: (req) => req.hostname }), (req, res) => res.json(req.rateLimit?.limit));
wrap({ limiter, rules: "1/s", peer: (_, ip) => ip }, (_: Request, ip: string) => new Response(ip));
const left: number = (await limiter.hit([[new Identity("ip", "::1"), "1/s"]], { cost: 2 })).remaining;
const text: string = await limiter.acquire("a", "1 concurrent", { timeoutMs: left }, async () => "a");
// @ts-expect-error
limiter.hit(text, "1/s", { cost: "two" });`;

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

  for (const name of ["express", "hono", "@nestjs", "@types"])
    symlinkSync(installed(name), join(folder, "node_modules", name));
  writeFileSync(join(folder, "typed.mts"), TYPED);
  await run(
    folder,
    installed(".bin/tsc"),
    ..."--strict --noEmit --experimentalDecorators --skipLibCheck --module node20 --types node typed.mts".split(
      " ",
    ),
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
