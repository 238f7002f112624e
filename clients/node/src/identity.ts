import { createHash } from "node:crypto";
import { posix } from "node:path";
import { addressText, networkText, parseIp, parseNetwork } from "./ip.js";
import { bad } from "./settings.js";

export type IdentityValue = string | number | bigint | Uint8Array;

export const sha256 = (data: string | Uint8Array) =>
  createHash("sha256").update(data).digest("hex");

/**
 * Who is limited. Plain text given to a limiter has the kind `id`. Name another kind to reach the
 * keys that middleware uses, as in `new Identity("ip", "203.0.113.7")`, or `secret` to have the
 * value hashed.
 */
export class Identity {
  /** As it stands in a key, such as `user:42`. */
  readonly text: string;

  constructor(kind: string, value: IdentityValue) {
    if (!/^[^:{}\s]+$/.test(kind)) bad("a kind", "a word without colons or braces", kind);
    const isNumber = Number.isFinite(value) || typeof value === "bigint";
    if (!isNumber && typeof value !== "string" && !(value instanceof Uint8Array)) {
      bad("an identity", "text, a number or bytes", value);
    }
    const lower = kind.toLowerCase();
    // One character for each byte, so that text and a header's raw bytes are treated alike.
    const given = value instanceof Uint8Array ? value : String(value);
    const isAscii = typeof given === "string" && /^[ -~]*$/.test(given);
    const bytes = normalised(lower, isAscii ? given : Buffer.from(given).toString("latin1"));
    const isSecret = lower === "secret" || lower.startsWith("header.");
    const isPlain = !isSecret && /^[\w.:/@-]{0,64}$/.test(bytes);
    this.text = `${lower}:${isPlain ? bytes : `#${sha256(Buffer.from(bytes, "latin1")).slice(0, 32)}`}`;
  }

  toString(): string {
    return this.text;
  }
}

/** A key often comes from a parsed body or query, where the caller can put any JSON value. */
export function identityOfAny(value: unknown, kind: string, onObject?: () => void): Identity {
  if (value instanceof Identity) return value;
  if (value instanceof Uint8Array) return new Identity(kind, value);
  try {
    if (String(value) !== "[object Object]") return new Identity(kind, String(value));
  } catch {
    // An object without a usable toString.
  }
  onObject?.();
  return new Identity(kind, "object");
}

function normalised(kind: string, value: string): string {
  if (kind === "path") return posix.resolve("/", value);
  if (kind === "ip" || (kind.startsWith("no-") && value)) {
    const network = value.includes("/") && parseNetwork(value.trim());
    return network ? networkText(network) : addressText(parseIp(value.trim()));
  }
  if (!kind.startsWith("header.")) return value;
  const trimmed = /[^ \t](.*[^ \t])?/s.exec(value)?.[0] ?? "";
  if (!/^header\.(proxy-)?authorization$/.test(kind)) return trimmed;
  return trimmed.replace(/^[^ \t]+[ \t]+/, (scheme) =>
    scheme
      .replace(/[ \t]+/, " ")
      .replace(/[A-Z]/g, (letter) => letter.toLowerCase())
      .replace(/^[a-z]/, (letter) => letter.toUpperCase()),
  );
}
