import "reflect-metadata";
import assert from "node:assert/strict";
import test from "node:test";
import { Controller, Get, Module, Req, UseGuards } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ExpressAdapter } from "@nestjs/platform-express";
import { FastifyAdapter } from "@nestjs/platform-fastify";
import { byUser, Identity } from "redis-rl";
import { RateLimit, RateLimitGuard } from "redis-rl/nestjs";
import { eventually, HOST, open, used } from "./servers.mjs";
import { serve } from "./web.mjs";

/** Does what TypeScript's decorators do. Each route is a path, its decorators and its handler. */
function controller(decorators, routes) {
  class Routes {}
  for (const [path, [own, handle = () => "ok"]] of Object.entries(routes)) {
    const method = { value: (request) => handle(request) };
    Req()(Routes.prototype, path, 0);
    Reflect.decorate([Get(path), ...own], Routes.prototype, path, method);
    Object.defineProperty(Routes.prototype, path, method);
  }
  return Reflect.decorate([Controller(), ...decorators], Routes);
}

async function site(t, Adapter, guards, ...controllers) {
  const module = Reflect.decorate([Module({ controllers })], class {});
  const app = await NestFactory.create(module, new Adapter(), { logger: false });
  app.setGlobalPrefix("api").useGlobalGuards(...guards);
  await app.init();
  await app.getHttpAdapter().getInstance().ready?.();
  return serve(t, app.getHttpServer());
}

for (const Adapter of [ExpressAdapter, FastifyAdapter]) {
  test(`${Adapter.name}: default rules, a route's own, a controller's and none`, async (t) => {
    const limiter = open(t, "memory://");
    const refusal = () => ({
      status: 403,
      body: Buffer.from("no"),
      headers: { "content-type": "text/plain" },
    });
    const send = await site(
      t,
      Adapter,
      [new RateLimitGuard({ limiter, rules: "2/hour" })],
      controller([], {
        a: [[], (request) => `${request.rateLimit.remaining} left`],
        b: [[]],
        "users/:id": [[RateLimit({ rules: "1/hour" })]],
        closed: [[RateLimit({ rules: "0/hour", refusal })]],
      }),
      controller([RateLimit({ rules: "1/day" })], { c: [[]], health: [[RateLimit(false)]] }),
    );
    const first = await send("/api/a");
    assert.deepEqual([first.body, first.headers["x-ratelimit-remaining"]], ["1 left", "1"]);
    const paths = ["b", "a", "users/1", "users/2", "c", "c", "health", "health"];
    assert.deepEqual(
      await send.statuses(...paths.map((path) => `/api/${path}`)),
      [200, 429, 200, 429, 200, 429, 200, 200],
    );
    const { body, headers } = await send("/api/b");
    const retry_after = Number(headers["retry-after"]);
    assert.deepEqual(JSON.parse(body), {
      detail: "Too many requests",
      retry_after,
      rule: "2/hour",
    });
    assert.equal(headers["x-ratelimit-remaining"], "0");
    const own = await send("/api/closed");
    assert.deepEqual([own.status, own.body], [403, "no"]);
    const { rules } = await limiter.usage(new Identity("ip", HOST));
    assert.ok(rules.some(({ rule }) => rule === "1/hour on GET/api/users/{id}"));
  });

  test(`${Adapter.name}: by user after authentication, with a slot that is freed`, async (t) => {
    const limiter = open(t, "memory://");
    const logIn = {
      canActivate: (context) => !!Object.assign(context.getArgByIndex(0), { user: { id: 42 } }),
    };
    const guard = new RateLimitGuard({ limiter, rules: "9/hour; 1 concurrent", key: byUser });
    const uses = () => used(limiter, new Identity("user", 42));
    const send = await site(
      t,
      Adapter,
      [],
      controller([UseGuards(logIn, guard)], { a: [[], uses] }),
    );
    assert.equal((await send("/api/a")).body, "[1,1]");
    await eventually(async () => (await uses()).length === 1);
  });
}

test("a route's bad rule fails where it is written", () => {
  assert.throws(() => RateLimit({ rules: "often" }), /often/);
});
