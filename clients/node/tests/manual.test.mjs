import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import fastify from "fastify";
import { byUser } from "redis-rl";
import { rateLimit } from "redis-rl/fastify";
import { inTurn, open, ROOT } from "./servers.mjs";

const REQUEST = `const server = app.listen(0, "127.0.0.1", async () => {
  const { headers } = await fetch("http://127.0.0.1:" + server.address().port);
  console.log(headers.get("x-ratelimit-remaining"));
  server.close().closeAllConnections();
});`;

test("the README's example limits a request", () => {
  const [, example] = /```js\n(.*?)```/s.exec(readFileSync(join(ROOT, "README.md"), "utf8"));
  const input = example.replace("redis://localhost", "memory://") + REQUEST;
  // In the package's folder, `redis-rl` names the package itself.
  const options = { cwd: join(ROOT, "clients/node"), input, encoding: "utf8" };
  assert.equal(execFileSync(process.execPath, ["--input-type=module"], options), "99\n");
});

test("the manual's login has one count for a name in any Unicode form", async (t) => {
  const manual = readFileSync(join(ROOT, "docs/node.md"), "utf8");
  const [example] = /^await app\.register.*?logIn\);/ms.exec(manual);
  const [app, handler] = [fastify(), async () => ""];
  const given = {
    app,
    rateLimit,
    byUser,
    limiter: open(t, "memory://"),
    health: handler,
    logIn: handler,
  };
  await new handler.constructor(...Object.keys(given), example)(...Object.values(given));
  const names = ["Zo\u00eb", "zoe\u0308"];
  const logIn = (i) => app.inject({ method: "POST", url: "/login", body: { name: names[i % 2] } });
  assert.deepEqual(
    (await inTurn(6, logIn)).map(({ statusCode }) => statusCode),
    [200, 200, 200, 200, 200, 429],
  );
});
