// Projects outside the checkout, which install the package as its users do.

import { execFile } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { ROOT } from "./servers.mjs";

export const PACKAGE = join(ROOT, "clients/node");
export const installed = (path) => join(PACKAGE, "node_modules", path);
export const run = async (cwd, program, ...args) =>
  (await promisify(execFile)(program, args, { cwd })).stdout.trim();

export const USE = `const { Limiter } = require("redis-rl");
for (const name of ["express", "fastify", "fetch", "hono", "nestjs"]) require("redis-rl/" + name);
import("redis-rl").then(async (imported) => {
  const { remaining } = await Limiter.fromUrl("memory://").hit("a", "5/hour");
  console.log(imported.Limiter === Limiter, remaining);
});`;

export function project(t) {
  const folder = mkdtempSync(join(tmpdir(), "rl-node-"));
  t.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "package.json"), '{ "private": true }');
  return folder;
}
