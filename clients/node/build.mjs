// Compiles wasm/ and writes it to dist/wasm.js as base64, which every bundler can carry.

import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const TARGET = "wasm32-unknown-unknown";
const here = dirname(fileURLToPath(import.meta.url));
const run = (program, args, env) =>
  execFileSync(program, args, { cwd: here, env, encoding: "utf8", stdio: ["ignore", "pipe", 2] });

function hasTarget() {
  const args = ["--print", "target-libdir", "--target", TARGET];
  return existsSync(spawnSync("rustc", args, { cwd: here, encoding: "utf8" }).stdout?.trim() ?? "");
}

/** An environment whose `cargo` can build for the target. */
function toolchain() {
  if (!hasTarget()) spawnSync("rustup", ["target", "add", TARGET], { cwd: here, stdio: [0, 2, 2] });
  if (hasTarget()) return process.env;
  try {
    const packages = ["rust", `rust-std-${TARGET}`];
    const cargo = run("../../scripts/conda.sh", ["rust-wasm-1.96", "cargo", "1.96", ...packages]);
    return { ...process.env, PATH: dirname(cargo) + delimiter + process.env.PATH };
  } catch {
    console.error(`Building redis-rl needs Rust with the target ${TARGET}.
Install rustup, which can add it, or micromamba. A packed file needs neither.`);
    process.exit(1);
  }
}

const command = `rustc --locked --package rl-wasm --profile wasm --target ${TARGET}
  --message-format json-render-diagnostics -- -C link-arg=--export=__stack_pointer`;
const file = run("cargo", command.split(/\s+/), toolchain())
  .trim()
  .split("\n")
  .flatMap((line) => JSON.parse(line).filenames ?? [])
  .find((name) => name.endsWith(".wasm"));
mkdirSync(join(here, "dist"), { recursive: true });
writeFileSync(join(here, "dist/wasm.js"), `exports.wasm = "${readFileSync(file, "base64")}";\n`);
