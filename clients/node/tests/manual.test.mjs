// The manual's example of a test passes.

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
