// An exact sliding window on the keys that the Python and Rust clients use.

import { createHash } from "node:crypto";

export function identity(kind, value) {
  const isSecret = kind === "secret" || kind.startsWith("header.");
  if (!isSecret && /^[A-Za-z0-9_.:/@-]{0,64}$/.test(value)) return `${kind}:${value}`;
  return `${kind}:#${createHash("sha256").update(value).digest("hex").slice(0, 32)}`;
}

export function logKey(who, windowMs, prefix = "rl:") {
  return `${prefix}{${who}}:log:${windowMs}`;
}

export async function hit(redis, who, limit, windowMs) {
  const command = ["RL.FIXED", logKey(who, windowMs), windowMs / 1000, "LIMIT", limit];
  const [allowed, remaining, retryMs, resetMs] = await redis.sendCommand(command.map(String));
  return {
    allowed: allowed === 1,
    remaining,
    retryAfterMs: retryMs === -1 ? null : retryMs,
    resetAfterMs: resetMs === -1 ? null : resetMs,
  };
}
