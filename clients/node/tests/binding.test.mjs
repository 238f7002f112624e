// The way to the core and back. What the core does is tested in clients/core.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import test from "node:test";
import { Identity, Limiter, Rule } from "redis-rl";
import { rateLimit } from "redis-rl/fetch";
import { Arguments } from "../dist/core/wire.js";
import { inTurn, open, PATIENT, program, Server, used } from "./servers.mjs";

const vectors = JSON.parse(readFileSync(new URL("../../vectors/requests.json", import.meta.url)));

test("the vectors of identities and names", () => {
  for (const { kind, value, identity } of vectors.identities) {
    assert.equal(new Identity(kind, value).text, identity);
  }
  for (const { text, fitted } of vectors.names) {
    const rule = new Rule("1/s", { name: text });
    assert.deepEqual([rule.label, rule.text], [text, `${fitted}=1/s`]);
  }
});

test("the vectors of addresses", async (t) => {
  for (const vector of vectors.addresses) {
    const options = {
      limiter: open(t, "memory://"),
      rules: "1/s",
      trustedProxies: vector.trusted_proxies,
      trustedHops: vector.trusted_hops,
      addressHeader: vector.address_header,
      ipv6Prefix: vector.ipv6_prefix,
      peer: () => vector.peer,
      key: (_, { address }) => void seen.push(address),
    };
    const seen = [];
    const request = new Request("http://a.invalid/", { headers: vector.headers });
    await rateLimit(options, () => new Response())(request);
    assert.deepEqual(seen, [vector.address], JSON.stringify(vector));
  }
});

test("any text and the largest numbers reach Redis whole", async (t) => {
  const { url, admin } = await Server.start(t);
  const limiter = open(t, url, { ...PATIENT, prefix: "läden🛒:" });
  const most = Number.MAX_SAFE_INTEGER;
  const decision = await limiter.hit(42, `größe=${most}/day quota`, { cost: most - 1 });
  assert.deepEqual([decision.limit, decision.remaining], [most, 1]);
  assert.ok(await limiter.settle(decision, { größe: 5 }));
  assert.match((await limiter.usage("42")).rules[0].rule, /^größe=/);
  assert.deepEqual(await admin.keys("*"), ["läden🛒:{id:42}"]);
  // This makes the core's memory grow in the middle of a call's arguments.
  const long = "é".repeat(3_000_000);
  await limiter.hit([
    ["a", "9/hour"],
    [long, "9/hour"],
  ]);
  assert.deepEqual(await used(limiter, Buffer.from(long)), [1]);
});

test("a panic is an ordinary error, and the core works afterwards", async () => {
  const limiter = Limiter.fromUrl("memory://");
  await limiter.hit("a", "9/hour");
  for (let i = 0; i < 10_000; i++) {
    assert.throws(() => new Arguments().call("admit"), /has a bug: .*an argument is missing/s);
  }
  assert.equal((await limiter.hit("a", "9/hour")).remaining, 7);
});

test("a rule outlasts the core's memory of rules", async () => {
  const limiter = Limiter.fromUrl("memory://");
  const rule = new Rule("9/hour", { name: "kept" });
  await limiter.hit("a", rule);
  await inTurn(5000, (i) => new Rule(`${i}/day`));
  assert.equal((await limiter.hit("a", rule)).remaining, 7);
});

test("a decision can be settled long after it was made", async () => {
  const limiter = Limiter.fromUrl("memory://");
  const decisions = await inTurn(600, (i) => limiter.hit(i, "t=9/hour; 1 concurrent"));
  for (const [i, decision] of decisions.entries()) {
    assert.ok((await limiter.settle(decision, 1 + (i % 7))) && (await limiter.release(decision)));
    assert.deepEqual(await used(limiter, i), [1 + (i % 7)]);
  }
});

test("limiters that are dropped give their memory back", async () => {
  const code = `require("v8").setFlagsFromString("--expose-gc");
    const gc = require("vm").runInNewContext("gc");
    (async () => {
      const sizes = [];
      for (let round = 0; round < 12; round++) {
        const other = Limiter.fromUrl("memory://");
        for (let i = 0; i < 3000; i++) await other.hit(i, "9/hour");
        gc();
        await new Promise((done) => setTimeout(done, 1));
        sizes.push(process.memoryUsage().external);
      }
      console.log(sizes[11] - sizes[3]);
    })();`;
  assert.ok(Number(await program("memory://", 250, code)) < 1.5e6);
});

test("without WebAssembly, the error says what is needed", () => {
  const { stderr } = spawnSync(process.execPath, ["--jitless", "-e", 'require("redis-rl")']);
  assert.match(String(stderr), /redis-rl needs WebAssembly: not --jitless/);
});
