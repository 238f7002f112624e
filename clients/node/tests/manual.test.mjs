// The examples of the README and of the page on testing do what they say.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { ROOT } from "./servers.mjs";

const exampleOf = (page) => /```js\n(.*?)```/s.exec(readFileSync(join(ROOT, page), "utf8"))[1];

/** In the package's folder, where `redis-rl` names the package itself. */
function run(code) {
  const options = { cwd: join(ROOT, "clients/node"), env: {}, input: code, encoding: "utf8" };
  return execFileSync(process.execPath, ["--no-warnings", "--input-type=module"], options);
}

test("the page on testing", () => {
  assert.match(run(exampleOf("docs/testing.md")), /pass 1\n/);
});

test("the README", () => {
  const request = `const server = app.listen(0, "127.0.0.1", async () => {
    const { headers } = await fetch("http://127.0.0.1:" + server.address().port);
    console.log(headers.get("x-ratelimit-remaining"));
    server.close().closeAllConnections();
  });`;
  const example = exampleOf("README.md").replace("redis://localhost", "memory://");
  assert.equal(run(example + request), "99\n");
});
