// The parser and the memory store against the module: its vectors, and random histories.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { Decision, Limiter, Rule, Verdict } from "redis-rl";
import { parsePolicy } from "../dist/rules/policy.js";
import { MemoryStore } from "../dist/stores/memory/store.js";
import { inTurn, passed, Server } from "./servers.mjs";

const vectors = JSON.parse(readFileSync(new URL("../../vectors/policies.json", import.meta.url)));

test("policies", () => {
  const ids = [];
  for (const { policy, rules } of vectors.policies) {
    const specs = parsePolicy(policy);
    assert.equal(specs.length, rules.length, policy);
    for (const [i, { id, limit, call_limit = limit, ...rule }] of rules.entries()) {
      const {
        name,
        algorithm,
        windowMs,
        months,
        cost,
        burst,
        banMs,
        leaseMs,
        zone,
        untilMs,
        scope,
        shadow,
      } = specs[i];
      const defaults = {
        name: undefined,
        months: 0,
        cost: 1,
        burst: undefined,
        ban_ms: undefined,
        lease_ms: 60_000,
        zone: undefined,
        until_ms: undefined,
        scope: undefined,
      };
      assert.deepEqual(
        {
          name,
          algorithm,
          window_ms: windowMs,
          months,
          cost,
          burst,
          ban_ms: banMs,
          lease_ms: leaseMs,
          zone: zone?.name,
          until_ms: untilMs,
          scope,
          shadow,
        },
        { ...defaults, ...rule },
      );
      assert.deepEqual([specs[i].rateLimit, specs[i].limit], [limit, call_limit]);
      assert.equal(new Rule(specs[i].text).spec.id, specs[i].id);
      ids.push([id, specs[i].id]);
    }
  }
  const distinct = (part) => new Set(ids.map(part)).size;
  assert.deepEqual(
    [distinct(([id]) => id), distinct(([, id]) => id)],
    [distinct(String), distinct(String)],
  );
});

test("bad policies", () => {
  for (const { policy, mentions } of vectors.bad_policies) {
    assert.throws(
      () => parsePolicy(policy),
      ({ message }) => message.includes(mentions),
      policy,
    );
  }
});

/** The limiter refuses these before they reach a store, or has no way to send them. */
const NEVER_SENT =
  /^(COST (names|must)|SETTLE needs|the receipt|only one of|the keys of|unknown option|seconds must)/;

/** The store always answers as under EACH, and the client picks the tightest row. */
function tightest(command, args, rows) {
  const policies = command === "RL.HIT" ? [args[1]] : args.filter((_, i) => i % 2);
  const rules = policies.flatMap(parsePolicy).map(({ text }) => new Rule(text));
  const decision = new Decision(rows.map((row, i) => new Verdict(rules[i], row, "store")));
  const row = rows[rules.indexOf(decision.rule)];
  return decision.rule.spec.shadow ? [1, row[1], 0, row[3], row[4]] : row;
}

for (const { name, steps } of vectors.histories) {
  test(`history: ${name}`, async (t) => {
    t.mock.timers.enable({ apis: ["Date"] });
    const [store, receipts] = [new MemoryStore(), {}];
    for (const [i, [now, [command, ...given], expected]] of steps.entries()) {
      if (NEVER_SENT.test(expected.error)) continue;
      t.mock.timers.setTime(now);
      const args = given.map((arg) => arg.replace(/\$\d+/, (name) => receipts[name]));
      let reply = await store.send(command, args).catch(({ message }) => ({ error: message }));
      if (expected.error) {
        assert.ok(expected.error.includes(reply.error), `step ${i}: ${JSON.stringify(reply)}`);
        continue;
      }
      if (command.endsWith("HIT") && !reply.error) {
        const [receipt, ...rows] = reply;
        receipts[`$${i}`] = receipt;
        const isEach = typeof expected[0] === "string";
        reply = isEach ? [receipt === "-" ? "-" : `$${i}`, ...rows] : tightest(command, args, rows);
      }
      assert.deepEqual([i, given, reply], [i, given, expected]);
    }
  });
}

const RULES = [
  "5/10m",
  "a=9/hour ban 7m",
  "7/10m slide",
  "a=4/10m bucket",
  "3/hour burst 8",
  "6/30m quota",
  "2/10m shadow",
  "9/day quota in America/New_York",
  "9/month quota in Australia/Lord_Howe until 1769860800",
  "9/2w quota in +09:00",
  "2 concurrent lease 20m",
  "1 concurrent shadow lease 10m",
  "b=6/10m slide limit 3 ban 2m",
  "4/10m bucket shadow",
];

test("random histories get the module's answers", async (t) => {
  const { admin } = await Server.start(t);
  t.mock.timers.enable({ apis: ["Date"] });
  let seed = 1;
  const pick = (choices) => {
    seed = (seed * 48_271) % 2_147_483_647;
    return choices[seed % choices.length];
  };
  for (let history = 0; history < Number(process.env.HISTORIES ?? 40); history++) {
    const [key, store, hits] = [`k${history}`, new MemoryStore(), []];
    const rules = [...new Set([pick(RULES), pick(RULES), pick(RULES)])];
    // Whole minutes, so that no key expires on the server's own clock meanwhile.
    let now = 1_768_478_400_000;
    for (let step = 0; step < 60; step++) {
      now += 60_000 * pick([0, 0, 0, 0, 1, 1, 2, 5, 11, pick([0, 60, 1440, 40_000])]);
      t.mock.timers.setTime(now);
      const cost = ["COST", pick(["0", "1", "1", "2", "4"])];
      const hit = (...mode) => [
        "RL.HIT",
        pick([rules.join(";"), pick(rules)]),
        "EACH",
        ...cost,
        ...mode,
      ];
      const earlier = pick(hits.slice(-4)) ?? { policy: rules[0], receipts: ["-", "-"] };
      const followUp = (mode) => ["RL.HIT", earlier.policy, "EACH", ...cost, mode, "$"];
      const [command, ...args] = pick([
        hit(),
        hit(),
        hit(),
        hit("PEEK"),
        hit("FORCE"),
        hit("WAIT", "900"),
        ["RL.USAGE"],
        followUp("SETTLE"),
        followUp("SETTLE"),
        followUp(pick(["RENEW", "RELEASE"])),
        pick([
          ["RL.OVERRIDE", pick(rules), pick(["0", "2", "20"]), pick(["0", "600"])],
          ["RL.BAN", pick(["0", "120"])],
          ["RL.RESET", pick(rules)],
        ]),
      ]);
      const argsFor = (side) => [
        key,
        ...args.map((arg) => (arg === "$" ? earlier.receipts[side] : arg)),
      ];
      const clock = command === "RL.RESET" ? [] : ["NOW", now / 1000];
      const replies = [
        await admin.call(command, ...argsFor(0), ...clock),
        await store.send(command, argsFor(1)),
      ];
      if (command === "RL.HIT") {
        const receipts = replies.map((reply) => reply.shift());
        if (receipts[0] !== "-") hits.push({ policy: args[0], receipts });
        if (args.includes("SETTLE") && hits.includes(earlier))
          hits.splice(hits.indexOf(earlier), 1);
      }
      assert.deepEqual(
        [history, step, command, args, replies[1]],
        [history, step, command, args, replies[0]],
      );
    }
  }
});

test("memory is bounded, and a flood evicts a denied caller last", async () => {
  const store = new MemoryStore(200_000);
  const allows = async (key) => (await store.send("RL.HIT", [key, "1/hour"]))[1][0] === 1;
  assert.deepEqual(
    [await allows("quiet"), await allows("denied"), await allows("denied")],
    [true, true, false],
  );
  await inTurn(2000, (i) => allows(`flood${i}`));
  assert.deepEqual(
    [await allows("quiet"), await allows("denied"), await allows("flood1999")],
    [true, false, false],
  );
  await inTurn(2000, (i) => allows(`denied${i >> 1}`));
  assert.ok(await allows("denied"));
});

test("a key holds 1,024 live rules, and denies a further one until another ends", async (t) => {
  t.mock.timers.enable({ apis: ["Date"], now: 1_768_478_400_000 });
  const limiter = Limiter.fromUrl("memory://");
  const hit = (i) => limiter.hit("a", `9/${60 + i}s`);
  assert.equal(passed(await inTurn(1025, hit)), 1024);
  assert.deepEqual([(await hit(2000)).retryAfterMs, (await hit(7)).allowed], [60_000, true]);
  t.mock.timers.tick(60_000);
  assert.deepEqual([(await hit(2000)).allowed, (await hit(2001)).allowed], [true, false]);
});

test("a refund of a hit that has left its window takes nothing from a close neighbour", async (t) => {
  t.mock.timers.enable({ apis: ["Date"], now: 1_768_478_400_000 });
  const limiter = Limiter.fromUrl("memory://");
  const after = (ms) => {
    t.mock.timers.tick(ms);
    return limiter.hit("a", "9/day");
  };
  const [first, , third] = [await after(0), await after(1), await after(86_399_999)];
  // This drops the first hit's entry.
  await limiter.refund(third);
  await limiter.refund(first);
  assert.equal((await after(0)).remaining, 7);
});
