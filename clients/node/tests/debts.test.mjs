// What a process keeps through an outage, and what it keeps away from Redis in a flood.

import assert from "node:assert/strict";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Rule } from "redis-rl";
import { rateLimit } from "redis-rl/fetch";
import {
  BAN_LIST,
  comesTo,
  connected,
  eventually,
  inTurn,
  open,
  PATIENT,
  passed,
  program,
  relay,
  Server,
  times,
  used,
} from "./servers.mjs";

const QUOTA = "1000/year quota";

/** Stops a server that will come back with its counts, and lets the limiter find that out. */
async function stop(server, limiter) {
  await server.admin.save();
  await server.stop();
  await limiter.peek("anyone", "1/second");
}

test("a flood through eight processes is refused by them, and still counted", async (t) => {
  const server = await Server.start(t);
  const flood = `(async () => {
    let allowed = 0;
    for (let i = 0; i < 12500; i++) allowed += (await limiter.hit("a", "100/hour")).allowed;
    await limiter.close();
    console.log(allowed);
  })()`;
  const allowed = await times(8, () => program(server.url, 20_000, flood));
  assert.equal(
    allowed.map(Number).reduce((a, b) => a + b),
    100,
  );
  assert.ok((await server.calls("rl.hit")) < 2000);
  assert.match(await server.admin.info("rl"), /^rl_denied:99900\r/m);
});

test("a stop: the quota goes on from what was seen, and is paid back with the slots", async (t) => {
  const server = await Server.start(t);
  const limiter = open(t, server.url, PATIENT);
  await limiter.hit("a", QUOTA, { cost: 900 });
  const stream = await limiter.hit("streaming", `${QUOTA}; 1 concurrent lease 1h`, { cost: 500 });
  await stop(server, limiter);
  assert.equal(passed(await inTurn(150, () => limiter.hit("a", QUOTA))), 100);
  assert.ok((await limiter.settle(stream, 20)) && (await limiter.release(stream)));
  assert.ok(await limiter.settle(await limiter.hit("new", QUOTA, { cost: 50 }), 8));
  await server.start();
  const owed = { a: [1000], streaming: [20], new: [8] };
  for (const who in owed) await comesTo(limiter, who, owed[who]);
  await limiter.close();
  for (const who in owed) assert.deepEqual(await used(limiter, who), owed[who]);
});

test("a freeze: a hit that Redis runs when it thaws is not owed as well", async (t) => {
  const server = await Server.start(t);
  const limiter = open(t, server.url, { deadlineMs: 1000 });
  await connected(limiter);
  server.freeze();
  await times(3, () => limiter.hit("a", QUOTA));
  await times(4, () => limiter.hit("a", QUOTA, { cost: 10 }));
  server.resume();
  await comesTo(limiter, "a", [43]);
  await limiter.close();
  assert.deepEqual(await used(limiter, "a"), [43]);
});

test("a payment whose reply is lost is not made again, and the others follow", async (t) => {
  const server = await Server.start(t, "maxmemory 1");
  let payments = 0;
  let isBack = false;
  const { url, onReply } = await relay(t, server.port, (request) => {
    if (isBack && request.includes("FORCE") && ++payments === 5) onReply((near) => near.destroy());
  });
  const limiter = open(t, url, PATIENT);
  assert.equal(passed(await times(20, (who) => limiter.hit(who, QUOTA, { cost: 3 }))), 20);
  await server.admin.config("SET", "maxmemory", 0);
  isBack = true;
  const direct = open(t, server.url, PATIENT);
  await times(20, (who) => comesTo(direct, who, [3]));
  await limiter.close();
  assert.ok(payments > 5);
  assert.deepEqual(await times(20, (who) => used(direct, who)), Array(20).fill([3]));
});

test("a script that ends without close pays what it owes, or says that it could not", async (t) => {
  const server = await Server.start(t, "maxmemory 1");
  const script = (maxmemory) => `(async () => {
    console.warn = console.error = console.log;
    for (let i = 0; i < 40; i++) await limiter.charge(i, "${QUOTA}");
    const admin = new (require("ioredis").Redis)("${server.url}");
    await admin.config("SET", "maxmemory", ${maxmemory});
    admin.disconnect();
  })()`;
  assert.match(await program(server.url, 20_000, script(1)), /dropped/);
  assert.doesNotMatch(await program(server.url, 20_000, script(0)), /dropped/);
  assert.equal(await server.admin.dbsize(), 40);
});

test("close says what it could not pay", async (t) => {
  const server = await Server.start(t);
  const limiter = open(t, server.url, PATIENT);
  await stop(server, limiter);
  await limiter.charge("a", QUOTA);
  await limiter.close();
  assert.match(limiter.log.at(-1), /dropped/);
});

test("a stop frees nobody who was banned, by key or by address", async (t) => {
  const server = await Server.start(t);
  await server.admin.set("rl:{bans}", BAN_LIST);
  const limiter = open(t, server.url, PATIENT);
  const site = rateLimit(
    { limiter, rules: "9999/hour", peer: () => "203.0.113.7" },
    () => new Response(),
  );
  const status = async () => (await site(new Request("http://a.invalid/"))).status;
  await eventually(async () => (await status()) === 429);
  await server.admin.call("RL.BAN", "rl:{id:a}", 600);
  await limiter.hit("a", "9/second");
  await stop(server, limiter);
  const { allowed, degraded } = await limiter.hit("a", "9/second");
  assert.deepEqual([allowed, degraded, await status()], [false, true, 429]);
});

test("a user who may not read the ban list is told once, and limits as before", async (t) => {
  const server = await Server.start(t, "user app on >p ~rl:* +rl.hit +ping");
  const limiter = open(t, server.url.replace("//", "//app:p@"), PATIENT);
  const site = rateLimit(
    { limiter, rules: "2/hour", peer: () => "192.0.2.1" },
    () => new Response(),
  );
  const responses = await inTurn(3, () => site(new Request("http://a.invalid/")));
  assert.deepEqual(
    responses.map(({ status }) => status),
    [200, 200, 429],
  );
  assert.match(limiter.log.join("\n"), /^[^\n]*\+getrange[^\n]*$/);
});

test("memory:// keeps a ban, however many other callers are denied", async (t) => {
  const limiter = open(t, "memory://?max_keys=1000");
  await limiter.ban("a", { durationMs: 3_600_000 });
  const rule = new Rule("1/hour");
  await inTurn(10_000, (i) => limiter.hit(i >> 1, rule));
  assert.equal((await limiter.hit("a", rule)).allowed, false);
  assert.equal((await limiter.hit(0, rule)).allowed, true, "the store was full");
});

test("a hit that waits out a freeze longer than a probe is still given back", async (t) => {
  const server = await Server.start(t);
  const limiter = open(t, server.url, { deadlineMs: 1000, onError: "deny" });
  await connected(limiter);
  server.freeze();
  assert.equal((await limiter.hit("a", "9/hour; 1 concurrent lease 1h")).allowed, false);
  await sleep(3000);
  server.resume();
  await eventually(async () => /^rl_allowed:1\r/m.test(await server.admin.info("rl")));
  await comesTo(limiter, "a", []);
});
