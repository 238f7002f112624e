// The example against the shared vectors. The Rust client's tests run it against a server.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { identity, logKey } from "./limit.mjs";

const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");
const vectors = JSON.parse(read("../key-vectors.json"));

test("identities", () => {
  assert.deepEqual(
    vectors.identities.map(({ kind, value }) => identity(kind, value)),
    vectors.identities.map((vector) => vector.identity),
  );
});

test("keys of plain log rules", () => {
  const windows = new Map(vectors.rates.map(({ rate, window_ms }) => [rate, window_ms]));
  const plain = vectors.keys.filter(
    (v) => v.algorithm === "log" && !v.name && !v.route && !v.shadow && windows.has(v.rate),
  );
  assert.ok(plain.length > 0);
  for (const { kind, value, rate, prefix, key } of plain) {
    assert.equal(logKey(identity(kind, value), windows.get(rate), prefix), key);
  }
});

test("the manual shows this code", () => {
  assert.ok(read("../../docs/other-languages.md").includes(read("limit.mjs")));
});
