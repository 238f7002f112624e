// One trivial Express route, bare or behind a limiter: node server.mjs limiter rules port url
// Every limiter counts by client address, sends its headers, and refuses if Redis fails.

import express from "express";
import { rateLimit as expressRateLimit } from "express-rate-limit";
import { Redis } from "ioredis";
import { RedisStore } from "rate-limit-redis";
import { RateLimiterRedis, RateLimiterUnion } from "rate-limiter-flexible";
import { rateLimit } from "../../clients/node/dist/adapters/express.js";
import { Limiter } from "../../clients/node/dist/index.js";

const [name, rules, port, url] = process.argv.slice(2);
const LIMIT = Number(process.env.LIMIT ?? 1_000_000_000);
const windows = [60, 3600, 86_400].slice(0, Number(rules));

const MIDDLEWARE = {
  bare: () => [],

  "redis-rl"() {
    const limiter = Limiter.fromUrl(url, { onError: "deny" });
    return [rateLimit({ limiter, rules: windows.map((seconds) => `${LIMIT}/${seconds}s`) })];
  },

  "express-rate-limit"() {
    const client = new Redis(url);
    const sendCommand = (...args) => client.call(...args);
    return windows.map((seconds) => {
      const store = new RedisStore({ sendCommand, prefix: `erl${seconds}:` });
      return expressRateLimit({ windowMs: seconds * 1000, limit: LIMIT, store });
    });
  },

  "rate-limiter-flexible"() {
    const storeClient = new Redis(url);
    const limiters = windows.map(
      (duration) =>
        new RateLimiterRedis({ storeClient, duration, points: LIMIT, keyPrefix: `rlf${duration}` }),
    );
    const limiter = limiters.length > 1 ? new RateLimiterUnion(...limiters) : limiters[0];
    const middleware = (req, res, next) =>
      limiter.consume(req.ip).then(
        (result) => {
          const { remainingPoints, msBeforeNext } = result.rlf60 ?? result;
          res.setHeader("X-RateLimit-Limit", LIMIT);
          res.setHeader("X-RateLimit-Remaining", remainingPoints);
          res.setHeader("X-RateLimit-Reset", Math.ceil((Date.now() + msBeforeNext) / 1000));
          next();
        },
        () => res.sendStatus(429),
      );
    return [middleware];
  },
};

const app = express();
for (const middleware of MIDDLEWARE[name]()) app.use(middleware);
app.get("/", (_, res) => res.json({ ok: true })).listen(Number(port), "127.0.0.1");
