import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { ROOT } from "./servers.mjs";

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
