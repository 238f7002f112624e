import assert from "node:assert/strict";
import { connect } from "node:net";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { text } from "node:stream/consumers";
import test from "node:test";
import { byHeader, byPath, byUser, Identity, Rule } from "redis-rl";
import {
  BAN_LIST,
  eventually,
  freePort,
  HOST,
  open,
  PATIENT,
  Server,
  times,
  used,
} from "./servers.mjs";
import { FRAMEWORKS, serve } from "./web.mjs";

const ME = new Identity("ip", HOST);
const having = (name) => (value) => ["/", { headers: { [name]: value } }];
const from = having("x-forwarded-for");
const POST = ["/", { method: "POST" }];

// `site(options or a list of them, handler)` serves an application behind those guards.
const CASES = {
  async "headers, the decision and the refusal"({ site }) {
    const get = await site({ rules: "login=1/minute" }, (_, { limit }) => ({
      body: `of ${limit}`,
    }));
    const { body, headers } = await get();
    assert.deepEqual(
      [body, headers["x-ratelimit-limit"], headers["x-ratelimit-remaining"]],
      ["of 1", "1", "0"],
    );
    assert.ok(Math.abs(headers["x-ratelimit-reset"] - Date.now() / 1000 - 60) < 30);
    const refusal = await get();
    const retry_after = Number(refusal.headers["retry-after"]);
    assert.deepEqual(
      [refusal.status, refusal.headers["x-ratelimit-remaining"], retry_after > 30],
      [429, "0", true],
    );
    assert.match(refusal.headers["content-type"], /^application\/json/);
    assert.deepEqual(JSON.parse(refusal.body), {
      detail: "Too many requests",
      retry_after,
      rule: "login",
    });
  },

  async "ietf headers, no headers, and a refusal of one's own"({ site }) {
    const ietf = (await (await site({ rules: "a=9/minute", headers: "IETF" }))()).headers;
    assert.deepEqual(
      [ietf.ratelimit, ietf["x-ratelimit-limit"]],
      ['"a";r=8;t=60;a=8;w=60', undefined],
    );
    const refusal = async ({ limit }) => ({
      status: 403,
      body: { limit },
      headers: { "X-Why": "quota" },
    });
    const { status, body, headers } = await (
      await site({ rules: "0/minute", headers: false, refusal })
    )();
    assert.deepEqual(
      [status, body, headers["x-why"], headers["x-ratelimit-limit"]],
      [403, '{"limit":0}', "quota", undefined],
    );
  },

  async "1,000 simultaneous requests at a limit of 100"({ site }) {
    const get = await site({ rules: "100/hour" });
    const agent = new (await import("node:http")).Agent({ keepAlive: true, maxSockets: 250 });
    const statuses = (await times(1000, () => get("/", { agent }))).map(({ status }) => status);
    assert.deepEqual(
      [200, 429].map((status) => statuses.filter((s) => s === status).length),
      [100, 900],
    );
  },

  async "one quota for a client, however its address is spelt or forged"({ site }) {
    const { statuses } = await site({ rules: "1/hour" });
    const v4 = ["198.51.100.1, 203.0.113.7:1111", "198.51.100.2, 203.0.113.7:2222"];
    const all = [...v4, "2001:db8::1", "2001:db8::2", "203.0.113.8"];
    assert.deepEqual(await statuses(...all.map(from)), [200, 429, 200, 429, 200]);
  },

  async "a proxy on a Unix socket is trusted"({ site, server }) {
    const { statuses } = await site(
      { rules: "1/hour" },
      undefined,
      join(server.folder, "web.sock"),
    );
    assert.deepEqual(
      await statuses(...["192.0.2.1", "192.0.2.2", "192.0.2.1"].map(from)),
      [200, 200, 429],
    );
  },

  async "X-Real-IP is read if it is named, and otherwise logged once"({ site, limiter }) {
    const requests = ["192.0.2.1", "192.0.2.2"].map(having("x-real-ip"));
    assert.deepEqual(await (await site({ rules: "1/hour" })).statuses(...requests), [200, 429]);
    assert.match(limiter.log.splice(0, 1)[0], /x-real-ip.*addressHeader/);
    const named = await site({ rules: "1/hour", addressHeader: "X-Real-IP" });
    assert.deepEqual(await named.statuses(...requests), [200, 200]);
  },

  async "one quota for a token or a path, however it is spelt"({ site, limiter }) {
    const byToken = await site({ rules: "1/hour", key: byHeader("Authorization") });
    const tokens = [
      "Bearer t",
      "bearer t",
      "Bearer  t",
      "Bearer T",
      Buffer.from("clé").toString("latin1"),
    ];
    assert.deepEqual(
      await byToken.statuses(...tokens.map(having("authorization"))),
      [200, 429, 429, 200, 200],
    );
    assert.deepEqual(await used(limiter, new Identity("header.authorization", "clé")), [1]);
    const paths = [
      "/f/a.zip",
      "/f//a.zip",
      "/f/./a.zip",
      "/f/%61.zip/?x",
      `http://${HOST}/f/a.zip`,
      "/f/b",
    ];
    assert.deepEqual(
      await (await site({ rules: "1/hour", key: byPath })).statuses(...paths),
      [200, 429, 429, 429, 429, 200],
    );
  },

  async "a request without the identity"({ site }) {
    for (const [missing, expected] of [
      [undefined, [200, 200, 429]],
      ["shared", [200, 429, 429]],
      ["skip", [200, 200, 200]],
      ["deny", [429, 429, 429]],
    ]) {
      const { statuses } = await site({
        rules: new Rule("1/hour", { key: byHeader("x-key"), missing }),
      });
      assert.deepEqual(
        await statuses(...["192.0.2.1", "192.0.2.2", "192.0.2.1"].map(from)),
        expected,
      );
    }
  },

  async "exempt paths, allowed networks, methods, skip and preflights are not counted"({ site }) {
    const skip = async (_, { path }) => path === "/skipped";
    const options = {
      rules: "0/hour",
      exempt: ["/health", "/static/*", "/é"],
      allow: "10.0.0.0/8",
      skip,
    };
    const { statuses } = await site(options);
    const cors = { origin: "https://a.example", "access-control-request-method": "POST" };
    const preflight = ["/", { method: "OPTIONS", headers: cors }];
    const free = ["/health?x", "/static/a", "/%C3%A9", "/skipped", from("10.1.2.3"), preflight];
    assert.deepEqual(
      await statuses(...free),
      free.map(() => 200),
    );
    const disguised = [
      "/",
      { method: "OPTIONS", headers: { ...cors, "content-length": 1 }, body: "x" },
    ];
    const limited = ["/health/", "/static%2Fa", "/static/../a", disguised];
    assert.deepEqual(
      await statuses(...limited),
      limited.map(() => 429),
    );
    const reads = await site({ rules: "0/hour", methods: ["get"] });
    assert.deepEqual(await reads.statuses("/", ["/", { method: "HEAD" }], POST), [429, 429, 200]);
  },

  async "a cost from the caller is charged, or is a 4xx"({ site, limiter }) {
    const cost = (_, view) => view.firstHeader("x-cost");
    const { statuses } = await site({ rules: new Rule("10/hour cost 2", { cost }) });
    const costs = ["2.5", "abc", "-1", "1e99", "", "1 shadow", "11", "3"];
    assert.deepEqual(
      await statuses(...costs.map(having("x-cost")), "/"),
      [400, 400, 400, 400, 400, 400, 429, 200, 200],
    );
    assert.deepEqual(await used(limiter, ME), [5]);
  },

  async "a limit may depend on the caller"({ site }) {
    const key = byUser((_, { path }) => path.slice(1));
    const limit = async (_, { path }) => ({ "/pro": 2, "/staff": "unlimited" })[path];
    const { statuses } = await site({ rules: new Rule("1/hour", { key, limit }) });
    const paths = ["/free", "/free", "/pro", "/pro", "/pro", "/staff", "/staff"];
    assert.deepEqual(await statuses(...paths), [200, 429, 200, 200, 429, 200, 200]);
  },

  async "a request that one guard refuses is charged by none"({ site, limiter }) {
    const get = await site([{ rules: "5/month; 5 concurrent" }, { rules: "1/hour" }]);
    assert.equal((await get()).headers["x-ratelimit-limit"], "1");
    assert.deepEqual(await get.statuses("/", "/", "/", "/"), [429, 429, 429, 429]);
    assert.deepEqual(await used(limiter, ME), [1, 1]);
  },

  async "a rule that a request meets twice is charged once"({ site }) {
    const { statuses } = await site([{ rules: "2/hour" }, { rules: "2 per 60m" }]);
    assert.deepEqual(await statuses("/", "/", "/"), [200, 200, 429]);
  },

  async "a count that a request meets twice has its lower limit and higher cost"({
    site,
    limiter,
  }) {
    const { statuses } = await site([{ rules: "a=100/hour cost 3" }, { rules: "a=7/hour" }]);
    assert.deepEqual(await statuses("/", "/", "/"), [200, 200, 429]);
    await (await site([{ rules: "c=100/hour" }, { rules: "c=100/hour cost 10" }]))();
    assert.deepEqual(await used(limiter, ME), [6, 10]);
  },

  async "a settlement covers every guard and identity of the request"({ site, limiter }) {
    const settling = (cost) => async (_, decision) => ({
      body: `${await limiter.settle(decision, cost)}`,
    });
    const costs = [10, 100].map((cost) => ({ rules: `t=1000/minute cost ${cost}` }));
    const get = await site([{ rules: "9/hour" }, ...costs], settling(30));
    assert.equal((await get()).body, "true");
    assert.deepEqual(await used(limiter, ME), [1, 30]);

    const payers = [new Identity("org", "acme"), new Identity("user", 42)];
    const guards = payers.map((who) => ({ rules: "tokens=900/day quota cost 50", key: () => who }));
    await (await site(guards, settling({ tokens: 7 })))();
    for (const who of payers) assert.deepEqual(await used(limiter, who), [7]);
  },

  async "refundIf on an outer guard leaves the same rule of an inner one limiting"({ site }) {
    const get = await site([{ rules: "2/hour", refundIf: () => true }, { rules: "2/hour" }]);
    assert.deepEqual(await get.statuses("/", "/", "/"), [200, 200, 429]);
  },

  async "a daily quota resets at midnight, whatever this process's clock says"({ site, t }) {
    const get = await site({ rules: "9/day quota" });
    t.mock.timers.enable({ apis: ["Date"], now: Date.now() + 4321 });
    assert.equal((await get()).headers["x-ratelimit-reset"] % 86_400, 0);
  },

  async "a network on the ban list is refused by a rule that counts users"({ site, server }) {
    const options = {
      rules: "9999/hour",
      key: byUser(() => 42),
      exempt: "/health",
      allow: "203.0.9.9",
    };
    const { statuses } = await site(options);
    await server.admin.set("rl:{bans}", BAN_LIST);
    await eventually(async () => (await statuses(from("203.0.113.7")))[0] === 429);
    const before = await server.calls("rl.hit");
    assert.deepEqual(await statuses(from("203.0.1.1"), from("2001:db8:5:ff00::1")), [429, 429]);
    assert.equal(await server.calls("rl.hit"), before);
    const spared = [from("203.1.0.1"), from("203.0.9.9"), ["/health", from("203.0.1.1")[1]]];
    assert.deepEqual(await statuses(...spared), [200, 200, 200]);
  },

  async "a rule that a request lacks the identity for runs no callback"({ site }) {
    const rule = (key) => new Rule("0/hour", { key, missing: "skip", limit: () => assert.fail() });
    assert.equal(
      (await (await site({ rules: [rule(byUser), rule(byHeader("x-key"))] }))()).status,
      200,
    );
  },

  async "two limiters share a request's charge only if they share a store"({
    site,
    limiter,
    server,
    t,
  }) {
    const [twin, other] = [open(t, server.url, PATIENT), open(t, "memory://")];
    await (await site([limiter, twin, other].map((limiter) => ({ limiter, rules: "9/hour" }))))();
    assert.deepEqual([await used(limiter, ME), await used(other, ME)], [[1], [1]]);
  },

  async "a cost callback that can't read the request is a 400, and other failures a 500"({
    site,
    limiter,
  }) {
    const cost = (_, { path }) => (path === "/bug" ? assert.fail() : JSON.parse(path).length);
    const { statuses } = await site({ rules: new Rule("9/hour", { cost }) });
    assert.deepEqual(await statuses("/", "/", "/bug"), [400, 400, 500]);
    assert.match(limiter.log.pop(), /cost callback failed/);
  },

  async "each header appears once, with the tighter figures"({ site }) {
    const get = await site({ rules: "10/hour" }, (path) => ({
      headers: { "X-RateLimit-Remaining": path.slice(1) },
    }));
    assert.equal((await get("/4999")).headers["x-ratelimit-remaining"], "9");
    const { headers } = await get("/3");
    assert.deepEqual(
      [headers["x-ratelimit-remaining"], headers["x-ratelimit-limit"]],
      ["3", undefined],
    );
  },

  async "refundIf gives back by the status, and an exception is a 500 with headers"({ site }) {
    const handle = (path) =>
      path === "/throw" ? assert.fail() : { status: Number(path.slice(1)) };
    const get = await site({ rules: "2/hour", refundIf: (status) => status !== 401 }, handle);
    assert.equal((await get("/throw")).headers["x-ratelimit-remaining"], "1");
    assert.deepEqual(
      await get.statuses("/200", "/401", "/200", "/401", "/200"),
      [200, 401, 200, 401, 429],
    );
  },

  async "a slot is held until the last byte, or until the caller goes"({ site, limiter }) {
    let body;
    const get = await site({ rules: "1 concurrent" }, () => {
      body = new PassThrough();
      body.write("first ");
      return { body };
    });
    const freed = () => eventually(async () => !(await used(limiter, ME)).length);
    const whole = await get.begin();
    assert.equal((await get()).status, 429);
    body.end("last");
    assert.equal(await text(whole), "first last");
    await freed();
    (await get.begin()).destroy();
    await freed();
  },

  async "callers who hang up keep their slots while their handlers work"({ site, limiter }) {
    const working = [];
    const get = await site(
      { rules: "3 concurrent" },
      () => new Promise((end) => working.push(end)),
    );
    // The second and third are pipelined, and never have their turn on the socket.
    const socket = connect(get.place);
    socket.write("GET / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(3));
    await eventually(() => working.length === 3);
    socket.destroy();
    await eventually(async () => !(await get.connections()));
    assert.deepEqual(await get.statuses(...Array(7).fill("/")), Array(7).fill(429));
    for (const end of working) end({});
    await eventually(async () => !(await used(limiter, ME)).length);
  },

  async "an outage is never a 500"({ site, t }) {
    const url = `redis://${HOST}:${await freePort()}`;
    for (const [onError, expected] of [
      ["local", [200, 429]],
      ["allow", [200, 200]],
      ["deny", [503, 503]],
    ]) {
      const get = await site({ limiter: open(t, url, { onError }), rules: "1/hour; 1 concurrent" });
      assert.deepEqual(await get.statuses("/", "/"), expected);
      assert.equal("x-ratelimit-limit" in (await get()).headers, onError === "local");
    }
  },

  async "a callback that fails without a reason lets no request through"({ site, t }) {
    t.mock.method(console, "error", () => {});
    for (const reason of [undefined, "route"]) {
      const get = await site({ rules: "9/hour", key: () => Promise.reject(reason) });
      assert.equal((await get()).status, 500);
    }
  },

  async "an identity is read once for its rules, and each keeps its own `missing`"({ site }) {
    let reads = 0;
    const key = () => `reader ${++reads}`;
    await (await site({ rules: "9/hour; 9/day", key }))();
    assert.equal(reads, 1);
    const rules = [new Rule("9/hour", { missing: "skip" }), "1/day"];
    const { statuses } = await site({ rules, key: () => undefined });
    assert.deepEqual(await statuses("/", "/"), [200, 429]);
  },

  async "an exempt path is served while Redis is frozen"({ site, server, t }) {
    const get = await site({ rules: "9/hour", exempt: "/health" });
    server.freeze();
    t.after(() => server.resume());
    const waiting = get();
    assert.equal((await get("/health")).status, 200);
    server.resume();
    assert.equal((await waiting).headers["x-ratelimit-remaining"], "8");
  },

  async "bad options fail at start-up"({ site }) {
    for (const [options, cause] of [
      [{ rules: "1/fortnight" }, /fortnight/],
      [{ rules: ["a=9/hour", "a=7/hour"] }, /given twice/],
      [{ rules: [] }, /at least one/],
      [{ limiter: {} }, /must be a Limiter/],
      [{ trustedProxies: "10.0.0.0/33" }, /trustedProxies/],
      [{ trustedProxies: "10.0.0.0/8", trustedHops: 1 }, /not both/],
      [{ exempt: "health" }, /exempt/],
      [{ methods: [] }, /methods/],
      [{ skip: true }, /skip/],
      [{ windowMs: 1000 }, /windowMs/],
    ]) {
      await assert.rejects(site({ rules: "1/hour", ...options }), cause);
    }
  },
};

test("HTTP", async (t) => {
  const server = await Server.start(t);
  for (const [framework, build] of Object.entries(FRAMEWORKS)) {
    for (const [name, check] of Object.entries(CASES)) {
      await t.test(`${framework}: ${name}`, async (t) => {
        await server.admin.flushall();
        const limiter = open(t, server.url, PATIENT);
        const site = async (guards, handle = () => ({}), socketPath = undefined) => {
          const all = [guards].flat().map((options) => ({ limiter, ...options }));
          return serve(t, await build(all, handle), socketPath);
        };
        await check({ t, site, limiter, server });
        assert.deepEqual(limiter.log, []);
      });
    }
  }
});
