import assert from "node:assert/strict";
import test from "node:test";
import { Cluster } from "ioredis";
import { byHeader, Identity, Limiter, NeverFitsError, Rule, WaitTimeoutError } from "redis-rl";
import { eventually, inTurn, open, PATIENT, passed, Server, times, used } from "./servers.mjs";

const inDays = (days) => Math.round(Date.now() / 1000) + days * 86_400;
const METERED = "requests=10/hour; tokens=5000/hour";

const ON_EVERY_STORE = {
  async "a hit gives the period's end that a rule's callback would"(limiter) {
    const rule = new Rule("plan=5/month quota", { periodEnd: () => inDays(1) });
    await assert.rejects(limiter.hit("a", rule), /give its value/);
    const ends = [inDays(3), new Date(inDays(3) * 1000), { plan: inDays(3) }];
    for (const [who, periodEnd] of ends.entries()) {
      const { resetAfterMs } = await limiter.hit(who, rule, { periodEnd });
      assert.equal(Math.round(resetAfterMs / 3_600_000), 72);
    }
  },

  async "a decision has the tightest rule's figures"(limiter) {
    const first = await limiter.hit("a", "10/hour; 2/day");
    const { allowed, remaining, retryAfterMs, resetAfterMs, limit, degraded } = first;
    assert.deepEqual(
      [allowed, remaining, retryAfterMs, resetAfterMs, limit, degraded],
      [true, 1, 0, 86_400_000, 2, false],
    );
    const [, denied] = await inTurn(2, () => limiter.hit("a", ["10/hour", new Rule("2/day")]));
    assert.deepEqual([denied.allowed, denied.rule.label], [false, "2/day"]);
    assert.ok(denied.retryAfterMs > 86_000_000);
    assert.deepEqual(
      denied.verdicts.map(({ remaining }) => remaining),
      [8, 0],
    );
    assert.equal((await limiter.hit("b", "2/day", { cost: 3 })).retryAfterMs, null);
  },

  async "a wait for a slot fails at once under a long ban"(limiter) {
    await limiter.ban("a", { durationMs: 7_200_000 });
    const options = { timeoutMs: 3_600_000, signal: AbortSignal.timeout(20_000) };
    await assert.rejects(limiter.wait("a", "1 concurrent", options), WaitTimeoutError);
  },

  async "unrelated limits have separate counts"(limiter) {
    await times(5, () => limiter.hit("a", "100/minute"));
    assert.equal((await limiter.hit("a", new Rule("5/minute", { banMs: 900_000 }))).remaining, 4);
  },

  async "1,000 simultaneous hits at a limit of 100"(limiter) {
    assert.equal(passed(await times(1000, () => limiter.hit("a", "100/hour"))), 100);
  },

  async "peek charges nothing, charge goes past the limit, and a shadow never denies"(limiter) {
    assert.equal(passed(await times(3, () => limiter.peek("a", "2/hour"))), 3);
    await limiter.charge("a", "2/hour", { cost: 7 });
    assert.deepEqual(await used(limiter, "a"), [7]);
    const [, second] = await inTurn(2, () => limiter.hit("b", "1/hour shadow; 5/hour"));
    assert.deepEqual(
      [second.allowed, second.remaining, second.verdicts[0].allowed],
      [true, 3, false],
    );
  },

  async "several identities pass or fail together"(limiter) {
    const pairs = new Map([
      [new Identity("ip", "2001:db8::1"), "9/hour"],
      ["ann", "2/hour"],
    ]);
    const decisions = await inTurn(4, () => limiter.hit(pairs));
    assert.equal(passed(decisions), 2);
    assert.ok(await limiter.refund(decisions[0]));
    assert.deepEqual(await used(limiter, new Identity("ip", "2001:db8::2")), [1]);
  },

  async "a hit is settled once, and by name if its rules cost differently"(limiter) {
    const decision = await limiter.hit("a", METERED, { cost: { tokens: 4000 } });
    await assert.rejects(limiter.settle(decision, 1500), /by name/);
    await assert.rejects(
      limiter.settle(decision, { token: 1500 }),
      /no rule that takes one has that name/,
    );
    await assert.rejects(limiter.settle(decision, { tokens: Number.NaN }), /whole number/);
    assert.deepEqual(await times(2, () => limiter.settle(decision, { tokens: 1500 })), [
      true,
      false,
    ]);
    assert.equal(await limiter.refund(decision), false);
    assert.deepEqual(await used(limiter, "a"), [1, 1500]);
    assert.equal(await limiter.refund(await limiter.hit("a", METERED, { cost: 9999 })), false);
    assert.equal(await limiter.refund(undefined), false);
  },

  async "names and scopes stay text"(limiter) {
    const name = "a b; 1/day";
    const rule = new Rule("9/hour", { name, scope: "x shadow" });
    assert.equal((await limiter.hit("}{", rule, { cost: { [name]: 4 } })).remaining, 5);
    assert.equal(
      (await limiter.hit("}{", new Rule("9/hour", { name }), { scope: "cost" })).remaining,
      8,
    );
  },

  async "a callback's value must be given to a direct call"(limiter) {
    const rule = new Rule("5/hour", { limit: () => 50, cost: () => 2 });
    await assert.rejects(limiter.peek("a", rule, { cost: 1 }), /limit of '5\/hour' is a callback/);
    await assert.rejects(limiter.peek("a", rule, { limit: 50 }), /cost of '5\/hour' is a callback/);
    assert.equal((await limiter.hit("a", [rule, "99/day"], { limit: 50, cost: 2 })).remaining, 48);
  },

  async "a limit is for every rule if none has a callback, or is given by name"(limiter) {
    const limits = async (limit) =>
      (await limiter.peek("a", METERED, { limit })).verdicts.map((verdict) => verdict.limit);
    assert.deepEqual(await limits(5), [5, 5]);
    assert.deepEqual(await limits({ tokens: 7 }), [10, 7]);
    assert.deepEqual(await limits({ requests: "unlimited" }), [5000]);
  },

  async "an override can last for ever, and a ban can leave a longer one"(limiter) {
    await limiter.override("a", "1/hour", 3, { durationMs: Infinity });
    await limiter.ban("a", { durationMs: 600_000 });
    await limiter.ban("a", { durationMs: 1000, onlyLonger: true });
    const { banMs, rules } = await limiter.usage("a");
    assert.deepEqual([banMs > 500_000, rules[0].limit, rules[0].overrideMs], [true, 3, null]);
  },

  async "operators read, override, ban and reset"(limiter) {
    const hit = () => limiter.hit("a", "1/hour", { scope: "POST/login" });
    await limiter.override("a", "1/hour", 3, { durationMs: 600_000, scope: "POST/login" });
    assert.equal(passed(await times(5, hit)), 3);
    const [rule] = (await limiter.usage("a")).rules;
    assert.deepEqual([rule.limit, rule.used, rule.banMs, rule.overrideMs > 0], [3, 3, 0, true]);
    await limiter.reset("a", rule.rule);
    await limiter.ban("a", { durationMs: 600_000 });
    assert.ok((await limiter.usage("a")).banMs > 500_000);
    assert.equal((await hit()).allowed, false);
    await limiter.reset("a");
    assert.equal((await hit()).remaining, 2);
  },

  async "a wait that can't succeed fails at once, and a cancelled one is refunded"(limiter) {
    const wait = (options) => limiter.wait("a", "1/50s; 9/hour", options);
    await wait();
    await assert.rejects(wait({ cost: 2 }), NeverFitsError);
    await assert.rejects(wait({ timeoutMs: 10_000 }), WaitTimeoutError);
    const stop = new AbortController();
    const waiting = wait({ signal: stop.signal });
    const hourly = async () => (await limiter.usage("a")).rules.at(-1).used;
    assert.equal(await hourly(), 2);
    stop.abort(new Error("cancelled"));
    await assert.rejects(waiting, /cancelled/);
    assert.equal(await hourly(), 1);
  },

  async "a wait for several identities asks again"(limiter) {
    const pairs = [
      ["a", "1/100ms"],
      ["b", "9/hour"],
    ];
    await times(3, () => limiter.wait(pairs));
    assert.deepEqual(await used(limiter, "b"), [3]);
  },

  async "acquire shares slots in order, and frees them when the work fails"(limiter) {
    const started = [];
    let [running, most] = [0, 0];
    await times(12, (i) =>
      limiter.acquire("a", "3 concurrent", async () => {
        started.push(i);
        most = Math.max(most, ++running);
        await eventually(() => started.length >= Math.min(i + 3, 12));
        running--;
      }),
    );
    assert.deepEqual([most, started], [3, [...Array(12).keys()]]);
    await assert.rejects(
      limiter.acquire("a", "1 concurrent", () => assert.fail("work")),
      /work/,
    );
    const inner = () => limiter.acquire("a", "1 concurrent", { timeoutMs: 20 }, assert.fail);
    await assert.rejects(limiter.acquire("a", "1 concurrent", inner), WaitTimeoutError);
    assert.deepEqual(await used(limiter, "a"), []);
  },

  async "bad arguments are errors, and no outage"(limiter) {
    for (const [call, cause] of [
      [() => limiter.hit(undefined, "1/s"), /an identity must be/],
      [() => limiter.hit("a"), /rules must be/],
      [() => limiter.hit("a", []), /from 1 to 32 rules/],
      [() => limiter.hit("a", "1/s", "2/m"), /options must be an object/],
      [() => limiter.hit("a", "1/s", { costs: 2 }), /not 'costs'/],
      [() => limiter.hit("a", "1/s", { cost: 2.5 }), /cost must be/],
      [() => limiter.hit("a", "1/s", { limit: [2] }), /limit/],
      [() => limiter.hit("a", "1/s", { scope: 7 }), /scope must be/],
      [() => limiter.override("a", "1/s; 2/m", 5, { durationMs: 1000 }), /one rule/],
      [() => limiter.reset("a", []), /at least one rule/],
      [
        () =>
          limiter.hit([
            ["a", "1/s"],
            ["a", "1/second"],
          ]),
        /twice/,
      ],
      [() => limiter.wait("a", "1/s", { timeoutMs: -1 }), /timeoutMs/],
      [() => limiter.ban("a", 60), /durationMs/],
    ]) {
      await assert.rejects(call, cause);
    }
    assert.deepEqual(await used(limiter, "a"), []);
  },
};

test("the limiter", async (t) => {
  const server = await Server.start(t);
  for (const url of [server.url, "memory://"]) {
    for (const [name, check] of Object.entries(ON_EVERY_STORE)) {
      await t.test(`${url.split(":")[0]}: ${name}`, async (t) => {
        await server.admin.flushall();
        const limiter = open(t, url, PATIENT);
        await check(limiter);
        assert.deepEqual(limiter.log, []);
      });
    }
  }

  await t.test("500 waiters book with one command each, and are served in order", async (t) => {
    const limiter = open(t, server.url, PATIENT);
    const before = await server.calls("rl.hit");
    const stop = new AbortController();
    (await import("node:events")).setMaxListeners(0, stop.signal);
    const served = [];
    const all = times(500, (i) =>
      limiter.wait("q", "10/second burst 1", { signal: stop.signal }).then(
        () => served.push(i),
        () => {},
      ),
    );
    await eventually(() => served.length >= 5);
    // Each that has slept also asks whether it was banned meanwhile.
    const extra = (await server.calls("rl.hit")) - before - 500;
    assert.ok(extra >= 4 && extra < 250, String(extra));
    stop.abort();
    await all;
    assert.deepEqual(served, [...served.keys()]);
  });

  await t.test("close lets a settlement finish, and a later call connects again", async (t) => {
    const limiter = open(t, server.url, { ...PATIENT, prefix: "shop:" });
    const settling = limiter.settle(await limiter.hit(7, "9/hour"), 5);
    await limiter.close();
    assert.ok(await settling);
    assert.deepEqual(await used(limiter, "7"), [5]);
    assert.equal(await server.admin.exists("shop:{id:7}"), 1);
  });
});

/** Moves the fake clock in steps, so that the promises that a timer resolves can run. */
async function pass(t, ms) {
  for (let left = ms; left >= 0; left -= 1000) {
    await new Promise(setImmediate);
    t.mock.timers.tick(Math.min(left, 1000));
  }
}

function withFakeClock(t) {
  t.mock.timers.enable({ apis: ["Date", "setTimeout", "setInterval"], now: 1_740_000_000_000 });
  return Limiter.fromUrl("memory://");
}

test("a wait of more than a minute sleeps, and then books", async (t) => {
  const limiter = withFakeClock(t);
  const start = Date.now();
  await limiter.hit("a", "1/5m");
  const servedAt = limiter.wait("a", "1/5m").then(() => Date.now());
  await pass(t, 302_000);
  assert.ok([300_000, 301_000].includes((await servedAt) - start));
});

test("acquire renews its slots", async (t) => {
  const limiter = withFakeClock(t);
  const isFree = async () => (await limiter.peek("a", "1 concurrent lease 9s")).allowed;
  await limiter.acquire("a", "1 concurrent lease 9s", async () => {
    await pass(t, 30_000);
    assert.equal(await isFree(), false);
  });
  const decision = await limiter.hit("a", "1 concurrent lease 9s");
  assert.ok(await limiter.renew(decision));
  await pass(t, 10_000);
  assert.deepEqual([await limiter.renew(decision), await isFree()], [false, true]);
});

test("sleepers who wake under a ban give their turns back, and wait it out", async (t) => {
  const limiter = withFakeClock(t);
  const start = Date.now();
  const calls = times(8, () => limiter.wait("vendor", "1/5s").then(() => Date.now() - start));
  await limiter.ban("vendor", { durationMs: 60_000 });
  await pass(t, 130_000);
  const [first, ...others] = (await calls).sort((a, b) => a - b);
  assert.deepEqual([first, others[0] >= 60_000, new Set(others).size], [0, true, 7]);
});

test("onDecision sees every hit, and its failure is only logged", async (t) => {
  const seen = [];
  const onDecision = async ({ allowed }) => assert.ok(!seen.push(allowed));
  const limiter = open(t, "memory://", { onDecision });
  await inTurn(2, () => limiter.hit("a", "1/hour"));
  await assert.rejects(limiter.wait("a", "1/hour", { timeoutMs: 1 }), WaitTimeoutError);
  assert.deepEqual(seen, [true, false, false]);
  assert.match(limiter.log[0], /onDecision failed/);
});

test("bad settings fail where they are written", () => {
  for (const [make, cause] of [
    [() => Limiter.fromUrl("http://:secret@localhost"), /must begin with redis:(?!.*secret)/],
    [() => Limiter.fromUrl(undefined), /must begin with/],
    [() => Limiter.fromUrl("memory://", { prefix: "{a}" }), /prefix/],
    [() => Limiter.fromUrl("memory://", { deadlineMs: 0.25 }), /deadlineMs/],
    [() => Limiter.fromUrl("memory://", { deadline: 1 }), /not 'deadline'/],
    [() => Limiter.fromUrl("memory://", { onError: "open" }), /local, allow, deny/],
    [() => new Rule("5r/s"), /5r\/s/],
    [() => new Rule("1/s; 2/m"), /one rule/],
    [() => new Rule("1/s", { ban: 900 }), /banMs/],
    [() => new Rule("1/s", { periodEnd: () => 1 }), /quota/],
    [() => new Rule("1/day quota", { zone: "Mars/Olympus", onError: "allow" }), /zone/],
    [() => new Rule(`1/day quota until ${inDays(400)}`, { onError: "allow" }), /366 days/],
    [() => new Rule("1/day quota", { periodEnd: new Date(inDays(400) * 1000) }), /periodEnd/],
    [() => new Rule("1 concurrent", { cost: () => 2 }), /no cost/],
    [() => new Rule("1/s", { key: byHeader }), /key must be/],
    [() => new Rule("1/s", { limit: 5 }), /limit must be a function/],
    [() => byHeader("a b"), /header's name/],
    [() => new Identity("a:b", "c"), /kind/],
  ]) {
    assert.throws(make, cause);
  }
  assert.ok(Limiter.fromUrl(" Memory:// ", { deadlineMs: "60.0", onError: " LOCAL " }));
});

test("options that ioredis would ignore are refused", () => {
  assert.throws(() => new Limiter({ path: "/none", onError: "deny" }), /onError belongs in/);
  assert.throws(() => new Limiter({ path: "/none", url: "redis://other" }), /fromUrl/);
  const { options } = new Cluster([{ host: "127.0.0.1", port: 1 }], { lazyConnect: true });
  assert.throws(() => new Limiter(options), /don't name its nodes/);
});
