// `make test-node` builds the Rust client's example and the Python client's environment.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { join, resolve } from "node:path";
import test from "node:test";
import { promisify } from "node:util";
import { byHeader, Identity } from "redis-rl";
import { eventually, open, PATIENT, ROOT, Server, used } from "./servers.mjs";
import { FRAMEWORKS, serve } from "./web.mjs";

const PYTHON = process.env.RL_PYTHON || join(ROOT, "clients/python/.venv/bin/python");
const AXUM = resolve(ROOT, process.env.CARGO_TARGET_DIR || "target", "debug/examples/axum");
/** The axum example's rule for an API key. */
const RULE = "10000/month quota";

const HIT_IN_PYTHON = `import sys
from redis_rl import Identity, Limiter
limiter = Limiter.from_url(sys.argv[1], deadline=20)
print(limiter.hit(Identity("header.x-api-key", "cl\\xe9"), "${RULE}").allowed)`;

test("Node, Python and Rust draw on one quota", async (t) => {
  const { url } = await Server.start(t);
  const limiter = open(t, url, PATIENT);
  const who = new Identity("header.x-api-key", "clé");
  const headers = { "x-api-key": Buffer.from("clé").toString("latin1") };

  const guard = { limiter, rules: RULE, key: byHeader("X-API-Key") };
  const express = await serve(
    t,
    FRAMEWORKS.express([guard], () => ({})),
  );
  const node = async () => (await express("/", { headers })).status === 200;

  const python = async () =>
    (await promisify(execFile)(PYTHON, ["-c", HIT_IN_PYTHON, url])).stdout.trim() === "True";

  const axum = spawn(AXUM, [url, "0"], { stdio: ["ignore", "pipe", "ignore"] });
  t.after(() => axum.kill());
  await once(axum, "spawn");
  const site = String(await once(axum.stdout, "data"))
    .replace("listening on ", "http://")
    .trim();
  let caller = 0;
  // Each request has another address, to stay clear of the example's other rule.
  const rust = async () =>
    (await fetch(site, { headers: { ...headers, "x-forwarded-for": `2001:db8:${++caller}::` } }))
      .ok;

  await limiter.charge(who, RULE, { cost: 9997 });
  assert.deepEqual([await node(), await python(), await used(limiter, who)], [true, true, [9999]]);
  // The example keeps the default deadline, which a busy machine can miss.
  await eventually(async () => !(await rust()));
  assert.deepEqual(
    [await node(), await python(), await used(limiter, who)],
    [false, false, [10_000]],
  );
});
