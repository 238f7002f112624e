// `make test-node-git` runs this. It compiles the core afresh.

import assert from "node:assert/strict";
import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import test from "node:test";
import { installed, project, run, USE } from "./projects.mjs";
import { ROOT } from "./servers.mjs";

test("from a git URL, with pnpm", async (t) => {
  const [repository, folder] = [project(t), project(t)];
  const files = await run(ROOT, "git", "ls-files", "--cached", "--others", "--exclude-standard");
  for (const file of files.split("\n").filter((file) => existsSync(join(ROOT, file)))) {
    cpSync(join(ROOT, file), join(repository, file));
  }
  const author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"];
  for (const args of [["init"], ["add", "."], [...author, "commit", "-m", "The client"]]) {
    await run(repository, "git", ...args);
  }
  const commit = await run(repository, "git", "rev-parse", "HEAD");
  const url = `git+file://${repository}#${commit}&path:clients/node`;
  await run(folder, installed(".bin/pnpm"), "add", `--allow-build=redis-rl@${url}`, url);
  assert.equal(await run(folder, process.execPath, "-e", USE), "true 4");
});
