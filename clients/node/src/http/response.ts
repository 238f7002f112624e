// What HTTP clients are told, in any framework.

import type { Decision, Origin, Verdict } from "../decision.js";

/** The response to a refused request. `Retry-After` and the rate-limit headers are added. */
export interface Refusal {
  status: number;
  /** Sent as JSON, unless it is bytes. */
  body: unknown;
  headers?: Record<string, string>;
}

export interface RenderedRefusal {
  status: number;
  body: Uint8Array;
  headers: Record<string, string>;
}

export type HeaderStyle = "true" | "false" | "ietf";

/** The headers of a response that has not been sent yet. */
export interface ResponseHeaders {
  getHeader(name: string): string | number | string[] | null | undefined;
  setHeader(name: string, value: string): unknown;
  removeHeader(name: string): unknown;
}

/** The refusals that are not for a limit, and so have no rate-limit headers. */
const CAUSES: Partial<Record<Origin, [status: number, detail: string]>> = {
  policy: [503, "Rate limiting is unavailable"],
  cost: [400, "Invalid cost"],
};
const X_NAMES = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];
const IETF_NAMES = ["ratelimit-policy", "ratelimit"];

const seconds = (ms: number | null) => (ms === null ? null : Math.ceil(ms / 1000));
const retryAfter = ({ retryAfterMs }: Verdict) => seconds(retryAfterMs === 0 ? 1 : retryAfterMs);

export function jsonRefusal(decision: Decision): Refusal {
  const { tightest } = decision;
  const [status, detail] = CAUSES[tightest.origin] ?? [429, "Too many requests"];
  return { status, body: { detail, retry_after: retryAfter(tightest), rule: tightest.rule.label } };
}

export function render(
  { status, body, headers: extra }: Refusal,
  decision: Decision,
): RenderedRefusal {
  const headers: Record<string, string> = { "content-type": "application/json" };
  const wait = retryAfter(decision.tightest);
  if (wait !== null) headers["retry-after"] = String(wait);
  for (const [name, value] of Object.entries(extra ?? {})) headers[name.toLowerCase()] = value;
  return {
    status,
    headers,
    body: body instanceof Uint8Array ? body : Buffer.from(JSON.stringify(body ?? null)),
  };
}

/** Leaves each header once: the application's own if they are tighter, or else the verdict's. */
export function writeLimitHeaders(
  to: ResponseHeaders,
  style: HeaderStyle,
  verdict: Verdict,
  atMs: number,
): void {
  const { origin, rule, limit, remaining, resetAfterMs } = verdict;
  if (style === "false" || rule.spec.shadow || CAUSES[origin]) return;
  const isIetf = style === "ietf";
  const names = isIetf ? IETF_NAMES : X_NAMES;
  const firstLine = (name: string) => {
    const value = to.getHeader(name);
    const line = (Array.isArray(value) ? value[0] : value)?.toString();
    return isIetf ? line : line?.split(",")[0];
  };
  const theirs = firstLine(names[1] as string)?.match(isIetf ? /(?<=;\s?r=)\d+/g : /^\s*\d+\s*$/);
  const values = theirs?.some((left) => Number(left) < remaining)
    ? names.map(firstLine)
    : isIetf
      ? ietfValues(verdict)
      : [limit, remaining, resetAfterMs === null ? null : seconds(atMs + resetAfterMs)];
  names.forEach((name, i) => {
    if (values[i] == null) to.removeHeader(name);
    else to.setHeader(name, String(values[i]));
  });
}

function ietfValues(verdict: Verdict): string[] {
  const { label, spec } = verdict.rule;
  const name = `"${label.replace(/["\\]/g, "\\$&").replace(/[^ -~]+/g, encodeURIComponent)}"`;
  const capped = (number: number) => Math.min(number, 10 ** 15 - 1);
  const unit =
    spec.algorithm === "concurrent" ? 'qu="concurrent-requests"' : `w=${seconds(spec.windowMs)}`;
  const wait = verdict.allowed ? seconds(verdict.resetAfterMs) : retryAfter(verdict);
  return [
    `${name};q=${capped(verdict.limit)};${unit}`,
    `${name};r=${capped(verdict.remaining)}${wait === null ? "" : `;t=${wait}`}`,
  ];
}
