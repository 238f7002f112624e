import { Arguments } from "./core/wire.js";
import { bad } from "./settings.js";

export type IdentityValue = string | number | bigint | Uint8Array;
export type Who = Identity | IdentityValue;

/**
 * Who is limited. Plain text given to a limiter has the kind `id`. Name another kind to reach the
 * keys that middleware uses, as in `new Identity("user", 42)`, or `secret` to have the value hashed.
 */
export class Identity {
  /** As it stands in a key, such as `user:42`. */
  readonly text: string;

  constructor(kind: string, value: IdentityValue) {
    this.text = new Arguments().text(String(kind)).text(checked(value)).call("identity").text();
  }

  toString(): string {
    return this.text;
  }
}

function checked(value: IdentityValue): string | Uint8Array {
  if (typeof value === "string" || value instanceof Uint8Array) return value;
  if (Number.isFinite(value) || typeof value === "bigint") return String(value);
  return bad("an identity", "text, a number or bytes", value);
}

/** @internal */
export function writeIdentity(args: Arguments, who: Who, kind = "id"): Arguments {
  if (who instanceof Identity) return args.text(null).text(who.text);
  return args.text(kind).text(checked(who));
}

/** A key often comes from a parsed body or query, where the caller can put any JSON value. */
export function whoOfAny(value: unknown, onObject?: () => void): Identity | string | Uint8Array {
  if (value instanceof Identity || value instanceof Uint8Array) return value;
  try {
    if (String(value) !== "[object Object]") return String(value);
  } catch {
    // An object without a usable toString.
  }
  onObject?.();
  return "object";
}
