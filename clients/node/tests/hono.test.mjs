import assert from "node:assert/strict";
import test from "node:test";
import { createAdaptorServer } from "@hono/node-server";
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { byUser, Identity } from "redis-rl";
import { decisionOf, rateLimit as wrap } from "redis-rl/fetch";
import { rateLimit } from "redis-rl/hono";
import { HOST, inTurn, open, used } from "./servers.mjs";
import { serve } from "./web.mjs";

const ok = (c) => c.text("ok");
const ME = new Identity("ip", HOST);

test("a route's count follows its template, and middleware for a tree has one count", async (t) => {
  const limiter = open(t, "memory://");
  const limit = rateLimit({ limiter, rules: "1/hour" });
  const app = new Hono().get("/users/:id{[0-9]{1,3}}", limit, ok).use("/login", limit);
  app.route("/shops/:shop", new Hono().get("/cart", limit, ok));
  app.use("/files/*", limit).all("*", ok);
  const { statuses } = await serve(t, createAdaptorServer(app));
  const first = ["/users/1", "/login", "/shops/1/cart", "/files/a"];
  const second = [["/users/2", { method: "HEAD" }], "/login", "/shops/2/cart", "/files/b"];
  assert.deepEqual(await statuses(...first, ...second), [200, 200, 200, 200, 429, 429, 429, 429]);
  assert.deepEqual((await limiter.usage(ME)).rules.map(({ rule }) => rule).sort(), [
    "1/hour",
    "1/hour on GET/login",
    "1/hour on GET/shops/{shop}/cart",
    "1/hour on GET/users/{id}",
  ]);
});

test("byUser reads the context, also where no server is, and a refusal keeps earlier headers", async (t) => {
  const limiter = open(t, "memory://");
  const app = new Hono().use((c, next) => {
    c.header("access-control-allow-origin", "*");
    c.set(c.req.query("in"), { sub: c.req.query("name") });
    return next();
  });
  app.use(rateLimit({ limiter, rules: "1/hour", key: byUser, peer: () => HOST }));
  app.get("/", (c) => c.json(c.get("rateLimit").limit));
  const queries = ["in=user&name=42", "in=user&name=7", "in=jwtPayload&name=42"];
  const responses = await inTurn(3, (i) => app.request(`/?${queries[i]}`));
  const shown = ["x-ratelimit-remaining", "access-control-allow-origin"];
  assert.deepEqual(
    responses.map(({ status, headers }) => [status, ...shown.map((name) => headers.get(name))]),
    [200, 200, 429].map((status) => [status, "0", "*"]),
  );
  assert.equal(await responses[0].text(), "1");
  assert.deepEqual(await used(limiter, new Identity("user", 42)), [1]);
  assert.deepEqual(limiter.log, []);
});

test("behind bodyLimit, a chunked upload is still one request, and a response keeps its length", async (t) => {
  const options = { limiter: open(t, "memory://"), rules: "9/hour" };
  const app = new Hono().use(bodyLimit({ maxSize: 100 }));
  app.post("/", rateLimit(options), async (c) =>
    c.text(`${await c.req.text()} ${decisionOf(c.req.raw).remaining}`),
  );
  app.use(rateLimit(options));
  app.all("/tree/*", (c) => c.text(`${decisionOf(c.req.raw).remaining}`));
  const send = await serve(t, createAdaptorServer({ fetch: wrap(options, app.fetch) }));
  const chunked = { method: "POST", headers: { "transfer-encoding": "chunked" }, body: "sent" };
  const responses = [
    await send("/tree/a", chunked),
    await send("/tree/a"),
    await send("/", chunked),
  ];
  assert.deepEqual(
    responses.map(({ body, headers }) => [body, headers["content-length"]]),
    [
      ["8", "1"],
      ["7", "1"],
      ["sent 8", "6"],
    ],
  );
});
