// Where a rule finds the identity in a request.

import { bad, headerName } from "./settings.js";

/** What the limiter knows of a request, in any framework. It is a callback's second argument. */
export interface RequestView {
  /** The client's address, as it stands in keys. */
  readonly address: string;
  /** Percent-decoded, without the query. */
  readonly path: string;
  firstHeader(lowerCaseName: string): string | undefined;
}

export type Callback<R, T> = (request: R, view: RequestView) => T | Promise<T>;

/** A kind of identity, and the function that reads its value unless the core does. */
export interface KeySource<R> {
  readonly kind: string;
  readonly read?: Callback<R, unknown>;
}

export type Key<R> = KeySource<R> | Callback<R, unknown>;

const BY_IP: KeySource<unknown> = { kind: "ip" };
export const BY_USER: KeySource<unknown> = {
  kind: "user",
  read: (request) => userId(userOf(request)),
};
const BY_PATH: KeySource<unknown> = { kind: "path" };

/** One quota for each client address. This is the default. */
export const byIp = () => BY_IP;

/** One quota for each path, shared by all callers. */
export const byPath = () => BY_PATH;

/** One quota for each `request.user`, or for each id that `id` returns. */
export function byUser<R>(id?: Callback<R, unknown>): KeySource<R> {
  return id ? { kind: "user", read: id } : BY_USER;
}
// This lets TypeScript accept `key: byUser` without a call.
byUser.kind = BY_USER.kind;

/** One quota for each value of a header. The value is hashed. */
export function byHeader(name: string): KeySource<unknown> {
  return { kind: `header.${headerName(name)}` };
}

export function toSource<R>(key: Key<R>): KeySource<R> {
  if (([byIp, byPath, byUser] as unknown[]).includes(key)) return (key as () => KeySource<R>)();
  if (typeof key === "function" && (key as unknown) !== byHeader) return { kind: "id", read: key };
  if (typeof key === "object" && typeof key?.kind === "string") return key;
  return bad("key", "byIp, byUser, byPath, byHeader(name) or a function", key);
}

export const userOf = (request: unknown): unknown => (request as { user?: unknown }).user;

export function userId(user: unknown): unknown {
  if (!user || typeof user !== "object") return user === false ? undefined : user;
  const { id, _id, pk, identity, sub, username } = user as Record<string, unknown>;
  const found = id ?? _id ?? pk ?? identity ?? sub ?? username;
  if (found != null) return found;
  throw new TypeError("the user has no id, sub or username: pass byUser a function to find it");
}
