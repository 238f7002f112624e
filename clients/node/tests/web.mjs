// One small application in each framework, so that one suite can test them all.

import { once } from "node:events";
import { request } from "node:http";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import { createAdaptorServer } from "@hono/node-server";
import express from "express";
import fastify from "fastify";
import { Hono } from "hono";
import * as forExpress from "redis-rl/express";
import * as forFastify from "redis-rl/fastify";
import * as forFetch from "redis-rl/fetch";
import * as forHono from "redis-rl/hono";
import { HOST } from "./servers.mjs";

// Each takes the options of guards around the whole application, outermost first, and a handler
// from the path and the decision to `{ status, headers, body }`. A body is text or a Readable.
export const FRAMEWORKS = {
  express(guards, handle) {
    const app = express().set("env", "test");
    for (const options of guards) app.use(forExpress.rateLimit(options));
    return app.use(async (req, res) => {
      const { status = 200, headers, body = "" } = await handle(req.path, req.rateLimit);
      res.writeHead(status, headers);
      Readable.from(body).pipe(res);
    });
  },

  async fastify(guards, handle) {
    const app = fastify();
    for (const options of guards) await app.register(forFastify.rateLimit, options);
    app.all("/*", async (req, reply) => {
      const { status = 200, headers = {}, body = "" } = await handle(req.url, req.rateLimit);
      return reply.code(status).headers(headers).send(body);
    });
    await app.ready();
    return app.server;
  },

  hono(guards, handle) {
    const app = new Hono().onError((_, c) => c.text("", 500));
    for (const options of guards) app.use(forHono.rateLimit(options));
    app.all("*", async (c) => {
      const { status, headers, body } = await handle(c.req.path, c.get("rateLimit"));
      return new Response(body?.pipe ? Readable.toWeb(body) : body, { status, headers });
    });
    return createAdaptorServer(app);
  },

  fetch(guards, handle) {
    const app = new Hono().onError((_, c) => c.text("", 500));
    app.all("*", async (c) => {
      const { status, headers, body } = await handle(c.req.path, forFetch.decisionOf(c.req.raw));
      return new Response(body?.pipe ? Readable.toWeb(body) : body, { status, headers });
    });
    const wrap = (inner, options) => forFetch.rateLimit(options, inner);
    return createAdaptorServer({ fetch: guards.reduceRight(wrap, app.fetch) });
  },
};

/** Serves an application, and returns a function that sends it a request. */
export async function serve(t, app, socketPath) {
  const server = app.listen(
    socketPath ? { path: socketPath } : { port: 0, host: HOST, backlog: 2000 },
  );
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  const place = socketPath ? { socketPath } : { host: HOST, port: server.address().port };
  const begin = async (path = "/", { body, ...options } = {}) => {
    const [response] = await once(
      request({ ...place, path, agent: false, ...options }).end(body),
      "response",
    );
    return response;
  };
  const send = async (path, options) => {
    const response = await begin(path, options);
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  };
  /** The statuses of requests, each a path or a path and options, sent one after the other. */
  const statuses = async (...requests) => {
    const all = [];
    for (const each of requests) all.push((await send(...[each].flat())).status);
    return all;
  };
  const connections = promisify(server.getConnections.bind(server));
  return Object.assign(send, { begin, statuses, place, connections });
}
