// What only one of the frameworks has.

import assert from "node:assert/strict";
import { connect } from "node:net";
import test from "node:test";
import express from "express";
import { rateLimit as expressRateLimit } from "express-rate-limit";
import express4 from "express4";
import fastify from "fastify";
import { byHeader, byUser, Identity, Limiter } from "redis-rl";
import { RateLimitStore, rateLimit } from "redis-rl/express";
import * as forFastify from "redis-rl/fastify";
import * as forFetch from "redis-rl/fetch";
import { eventually, HOST, inTurn, open, PATIENT, program, Server } from "./servers.mjs";
import { serve } from "./web.mjs";

const ok = (_, res) => res.end();
const json = (body) => ({ method: "POST", headers: { "content-type": "application/json" }, body });
const scopes = async (limiter) =>
  (await limiter.usage(new Identity("ip", HOST))).rules.map(({ rule }) => rule.split(" on ")[1]);

for (const [version, make] of [
  [5, express],
  [4, express4],
]) {
  test(`Express ${version}: a route's count follows its template, also in nested routers`, async (t) => {
    const limiter = open(t, "memory://");
    const limit = rateLimit({ limiter, rules: "1/hour" });
    const router = (path) => make.Router().get(path, limit, ok);
    const app = make().get("/users/:id", limit, ok);
    app.use("/a", router("/")).use("/b", router("/"));
    app.use("/api", make.Router().use("/:tenant", router("/items/:id")));
    app.use("/shops/:shop", make().use("/v1", router("/cart")));
    const { statuses } = await serve(t, app);
    const first = ["/users/1", "/a", "/b", "/api/x/items/1", "/shops/1/v1/cart"];
    const second = [
      ["/Users/2", { method: "HEAD" }],
      "/A/",
      "/B",
      "/API/y/items/2",
      "/shops/2/V1/cart",
    ];
    assert.deepEqual(
      await statuses(...first),
      first.map(() => 200),
    );
    assert.deepEqual(
      await statuses(...second),
      second.map(() => 429),
    );
    const templates = [
      "/users/{id}",
      "/a",
      "/b",
      "/api/{tenant}/items/{id}",
      "/shops/{shop}/v1/cart",
    ];
    assert.deepEqual((await scopes(limiter)).sort(), templates.map((path) => `GET${path}`).sort());
  });
}

test("Express: middleware after a route has no scope, and a group is shared", async (t) => {
  const limiter = open(t, "memory://");
  const search = rateLimit({ limiter, rules: "1/hour", group: "search" });
  const app = express().get("/a", search, ok).get("/b", search, ok);
  app.get("/c", (_, __, next) => next()).use(rateLimit({ limiter, rules: "1/hour" }), ok);
  assert.deepEqual(
    await (await serve(t, app)).statuses("/a", "/b", "/c", "/d"),
    [200, 429, 200, 429],
  );
});

test("Express: a refusal keeps the CORS headers, and a malformed body counts", async (t) => {
  const app = express().set("env", "test");
  app.use((_, res, next) => res.set("access-control-allow-origin", "*") && next());
  app.use(rateLimit({ limiter: open(t, "memory://"), rules: "2/hour" }), express.json(), ok);
  const send = await serve(t, app);
  const responses = await inTurn(3, () => send("/", json("{")));
  assert.deepEqual(
    responses.map(({ status }) => status),
    [400, 400, 429],
  );
  assert.equal(responses[2].headers["access-control-allow-origin"], "*");
});

test("Express: byUser finds the usual ids, and says when it can't", async (t) => {
  const limiter = open(t, "memory://");
  const limit = rateLimit({ limiter, rules: "1/hour", key: byUser });
  const logIn = (req, _, next) => Object.assign(req, { user: req.body.user }) && next();
  const app = express().set("env", "test").use(express.json());
  const { statuses } = await serve(
    t,
    app.post("/", logIn, limit, ok).post("/late", limit, logIn, ok),
  );
  const as = (user, path = "/") => [path, json(JSON.stringify({ user }))];
  const users = [{ id: 1 }, { sub: "u2" }, { username: "u3" }, "1", { name: "no id" }, null, false];
  assert.deepEqual(
    await statuses(...users.map((user) => as(user))),
    [200, 200, 200, 429, 500, 200, 429],
  );
  assert.deepEqual(limiter.log, []);
  await statuses(as("a", "/late"), as("b", "/late"));
  assert.match(limiter.log.join("\n"), /^[^\n]*set after the limiter ran[^\n]*$/);
});

test("Express: no value in a body or a second header line gives a 500 or a new quota", async (t) => {
  const limiter = open(t, "memory://");
  const app = express().use(express.json());
  app.post("/", rateLimit({ limiter, rules: "1/hour", key: (req) => req.body.name }), ok);
  app.get("/", rateLimit({ limiter, rules: "1/hour", key: byHeader("x-key") }), ok);
  const { statuses } = await serve(t, app);
  const names = ["ann", ["ann"], { a: 1 }, { toString: 1 }, "\ud800", "x".repeat(50_000)];
  const posts = names.map((name) => ["/", json(JSON.stringify({ name }))]);
  assert.deepEqual(await statuses(...posts), [200, 429, 200, 429, 200, 200]);
  const lines = ["1", "2"].map((second) => ["/", { headers: { "x-key": ["k", second] } }]);
  assert.deepEqual(await statuses(...lines), [200, 429]);
});

test("express-rate-limit decides the same on our store as on its own", async (t) => {
  const limiter = open(t, (await Server.start(t)).url, PATIENT);
  const complaints = t.mock.method(console, "error");
  const history = async (store) => {
    const limit = (req) => (req.query.pro ? 4 : 2);
    const limited = expressRateLimit({
      windowMs: 3_600_000,
      limit,
      skipFailedRequests: true,
      store: store(),
    });
    const app = express().use(
      expressRateLimit({ windowMs: 3_600_000, limit: 99, store: store() }),
      limited,
    );
    const send = await serve(t, app.get("/", ok));
    const seen = [];
    for (const path of ["/", "/404", "/404", "/", "/", "/", "/?pro=1", "/?pro=1", "/?pro=1"]) {
      const { status, headers } = await send(path);
      seen.push([
        status,
        headers["x-ratelimit-remaining"],
        Math.round(headers["retry-after"] / 600),
      ]);
    }
    seen.push((await limited.getKey(HOST)).totalHits);
    await limited.resetKey(HOST);
    return [...seen, (await send()).status];
  };
  assert.deepEqual(
    await history(() => new RateLimitStore({ limiter })),
    await history(() => undefined),
  );
  assert.equal(complaints.mock.callCount(), 0);
});

test("the store's window begins with the first hit", async (t) => {
  t.mock.timers.enable({ apis: ["Date"], now: 1_740_000_045_000 });
  const store = new RateLimitStore({ limiter: Limiter.fromUrl("memory://") });
  store.init({ windowMs: 60_000, limit: 5 });
  const counts = await inTurn(5, async () => {
    const { totalHits } = await store.increment("a");
    t.mock.timers.tick(20_000);
    return totalHits;
  });
  assert.deepEqual(counts, [1, 2, 3, 1, 2]);
});

test("Fastify: a route replaces the default rules, turns them off, or reads the body", async (t) => {
  const limiter = open(t, "memory://");
  const app = fastify();
  app.register(forFastify.rateLimit, { limiter, rules: "1/hour" });
  const route = (rateLimit) => ({ config: { rateLimit }, handler: async () => "" });
  app.get("/health", route(false));
  app.post("/login", route({ rules: "1/hour", hook: "preHandler", key: (req) => req.body.name }));
  app.register(async (inner) => inner.get("/:id", route({ rules: "2/hour" })), {
    prefix: "/users",
  });
  await app.ready();
  const { statuses } = await serve(t, app.server);
  assert.deepEqual(await statuses("/nothing", "/else", "/health"), [404, 429, 200]);
  assert.deepEqual(await statuses("/users/1", "/users/2", "/users/3"), [200, 200, 429]);
  const logins = ["a", "b", "a"].map((name) => ["/login", json(JSON.stringify({ name }))]);
  assert.deepEqual(await statuses(...logins), [200, 200, 429]);
  assert.ok((await scopes(limiter)).includes("GET/users/{id}"));
});

test("Fastify: inject works, and a route's bad rule fails where it is written", async (t) => {
  const app = fastify();
  await app.register(forFastify.rateLimit, { limiter: open(t, "memory://") });
  const handler = async () => "";
  assert.throws(
    () => app.get("/bad", { config: { rateLimit: { rules: "often" } }, handler }),
    /often/,
  );
  app.get("/free", handler).get("/", { config: { rateLimit: { rules: "1 concurrent" } }, handler });
  const responses = await inTurn(2, () => app.inject("/"));
  assert.deepEqual(
    responses.map((r) => [r.statusCode, r.headers["x-ratelimit-limit"]]),
    [
      [200, "1"],
      [200, "1"],
    ],
  );
  assert.equal((await app.inject("/free")).headers["x-ratelimit-limit"], undefined);
});

test("fetch: another server's peer, immutable headers, and a handler that throws", async (t) => {
  const limiter = open(t, "memory://");
  const options = { limiter, rules: "1/hour; 1 concurrent", refundIf: (status) => status === 500 };
  const handler = ({ url }) =>
    url.endsWith("throw") ? assert.fail("thrown") : Response.redirect(url);
  const limited = forFetch.rateLimit({ ...options, peer: (_, address) => address }, handler);
  const send = (address, path = "") => limited(new Request(`http://a.invalid/${path}`), address);
  await assert.rejects(send("192.0.2.1", "throw"), /thrown/);
  const responses = await inTurn(3, (i) => send(`192.0.2.${1 + (i % 2)}`));
  assert.deepEqual(
    responses.map((r) => [r.status, r.headers.get("x-ratelimit-remaining")]),
    [
      [302, "0"],
      [302, "0"],
      [429, "0"],
    ],
  );
  assert.deepEqual(limiter.log, []);
  await forFetch.rateLimit(options, handler)(new Request("http://a.invalid/"));
  assert.match(limiter.log[0], /Set peer or trustedHops/);
});

test("fetch: on another server, a slot is held until the body ends, is cancelled or is aborted", async (t) => {
  const options = { limiter: open(t, "memory://"), rules: "1 concurrent", peer: () => HOST };
  const limited = forFetch.rateLimit(options, () => new Response("body"));
  const stop = new AbortController();
  for (const end of [
    ({ body }) => body.cancel(),
    (response) => response.text(),
    () => stop.abort(),
  ]) {
    const request = new Request("http://a.invalid/", { signal: stop.signal });
    const response = await limited(request);
    assert.equal(response.status, 200);
    assert.equal((await limited(request.clone())).status, 429);
    await end(response, request);
    await eventually(async () => !(await scopes(options.limiter)).length);
  }
});

test("the store takes any key that a caller can cause, and keeps no long one", async (t) => {
  const limiter = open(t, "memory://");
  const store = new RateLimitStore({ limiter });
  const keyGenerator = (req) => req.body.name;
  const app = express().use(
    express.json(),
    expressRateLimit({ limit: 1, keyGenerator, store }),
    ok,
  );
  const { statuses } = await serve(t, app);
  for (const body of ["{}", '{"name":null}', '{"name":{"toString":1}}', '{"name":["ada"]}']) {
    assert.deepEqual(await statuses(["/", json(body)], ["/", json(body)]), [200, 429], body);
  }
  const code = `const store = new (require("redis-rl/express").RateLimitStore)({ limiter });
    require("v8").setFlagsFromString("--expose-gc");
    store.init({ windowMs: 60000, limit: 1 });
    (async () => {
      for (let i = 0; i < 500; i++) await store.increment(Buffer.alloc(1e5, i + " ").toString());
      require("vm").runInNewContext("gc")();
      console.log(process.memoryUsage().heapUsed, store.prefix.length);
    })();`;
  assert.ok(Number.parseInt(await program("memory://", 250, code), 10) < 40e6);
});

test("Express: a guard sees the method that earlier middleware has set", async (t) => {
  const limiter = open(t, "memory://");
  const app = express().use(rateLimit({ limiter, rules: "9/hour" }), (req, _, next) => {
    req.method = "DELETE";
    next();
  });
  app.use(rateLimit({ limiter, rules: "1/hour", methods: "DELETE" }), ok);
  assert.deepEqual(await (await serve(t, app)).statuses("/", "/"), [200, 429]);
});

test("a target whose host is odd is never exempt", async (t) => {
  const options = { limiter: open(t, "memory://"), rules: "0/hour", exempt: ["/", "/health"] };
  const first = await serve(t, express().use(rateLimit(options), ok));
  assert.deepEqual(await first.statuses("http://a:1/health", "http://a;b/health"), [200, 429]);
  const app = fastify();
  await app.register(forFastify.rateLimit, options);
  await app.get("/login", async () => "").ready();
  assert.deepEqual(await (await serve(t, app.server)).statuses("http://a?b/login"), [429]);
});

test("stores are apart if their limits are functions or their windows differ", async (t) => {
  const limiter = open(t, "memory://");
  const complaints = t.mock.method(console, "error");
  const limits = [
    [60_000, () => 100],
    [60_000, () => 4],
    [60_000, 9],
    [120_000, 9],
  ].map(([windowMs, limit]) =>
    expressRateLimit({ windowMs, limit, store: new RateLimitStore({ limiter }) }),
  );
  const { statuses } = await serve(t, express().use(...limits, ok));
  assert.equal(await limits[0].getKey(HOST), undefined);
  assert.deepEqual(await statuses("/", "/", "/", "/", "/"), [200, 200, 200, 200, 429]);
  assert.equal(complaints.mock.callCount(), 0);
});

test("Fastify: after a hang-up, a slot is renewed only while a handler is known to work", async (t) => {
  t.mock.timers.enable({ apis: ["Date", "setInterval"], now: 1_740_000_000_000 });
  const limiter = open(t, "memory://");
  const app = fastify();
  await app.register(forFastify.rateLimit, { limiter });
  const config = { rateLimit: { rules: "1 concurrent lease 9s" } };
  const started = [];
  app.get("/async", { config }, () => new Promise((end) => started.push(end)));
  app.get("/parked", { config }, async (_, reply) => started.push(() => {}) && reply);
  app.get("/callback", { config }, () => void started.push(() => {}));
  await app.ready();
  const { place, connections } = await serve(t, app.server);
  for (const [i, path] of ["/async", "/parked", "/callback"].entries()) {
    const socket = connect(place);
    socket.write(`GET ${path} HTTP/1.1\r\nHost: a\r\n\r\n`);
    await eventually(() => started[i]);
    socket.destroy();
  }
  await eventually(async () => !(await connections()));
  await new Promise(setImmediate);
  assert.equal((await scopes(limiter)).length, 3);
  await inTurn(10, () => t.mock.timers.tick(3000));
  assert.deepEqual(await scopes(limiter), ["GET/async"]);
  // It returns nothing, so Fastify never ends the response.
  started[0]();
  await eventually(async () => !(await scopes(limiter)).length);
});
