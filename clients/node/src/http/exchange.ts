import { unescape as percentDecode } from "node:querystring";
import { type Check, type Decision, tighter, type Verdict } from "../decision.js";
import type { RequestView } from "../rules/sources.js";
import type { Client } from "./address.js";
import { type HeaderStyle, type ResponseHeaders, writeLimitHeaders } from "./response.js";

/** What the requests of all frameworks have. */
export type HttpRequest = { method: string; url: string; originalUrl?: string };

/** One request and its response, as all the guards on its way see them. An adapter fills it in. */
export abstract class Exchange<R extends HttpRequest> implements RequestView<R> {
  /** As the last guard found it. */
  client?: Client;
  /** The allowed hits so far: where each was counted, and what its rules asked. */
  readonly hits: { decision: Decision; location: unknown; checks: Check[] }[] = [];
  /** The decision of the last guard that had a rule for the request. */
  decision?: Decision;
  readonly onStatus: ((status: number) => void)[] = [];
  readonly onEnd: (() => void)[] = [];
  #shown?: { verdict: Verdict; style: HeaderStyle; atMs: number };

  constructor(
    readonly request: R,
    /** Null for a Unix socket. */
    readonly peer: string | null | undefined,
  ) {}

  /** The request's target: a path or a whole URL, with its query. */
  private get target(): string {
    return this.request.originalUrl ?? this.request.url;
  }

  /** All of a header's lines, joined by commas. */
  abstract header(lowerCaseName: string): string | undefined;

  firstHeader(lowerCaseName: string): string | undefined {
    return this.header(lowerCaseName);
  }

  /** Read afresh, since middleware such as method-override may change it between two guards. */
  get method(): string {
    return this.request.method;
  }

  get address(): string {
    return this.client?.address ?? "unknown";
  }

  get rawPath(): string {
    return /^(?:[a-z]+:\/\/[^/?#]*)?([^?#]*)/i.exec(this.target)?.[1] || "/";
  }

  /** Routers disagree on where an odd host ends, and so on the path that follows it. */
  get hasOddHost(): boolean {
    return /^[a-z]+:\/\/[\w.:[\]-]*[^\w.:[\]/-]/i.test(this.target);
  }

  get path(): string {
    return percentDecode(this.rawPath);
  }

  /** A request with a body is no browser's preflight, and may be a call in disguise. */
  get isPreflight(): boolean {
    if (this.method !== "OPTIONS" || this.header("transfer-encoding")) return false;
    const isEmpty = (this.header("content-length") ?? "0") === "0";
    return isEmpty && !!this.header("origin") && !!this.header("access-control-request-method");
  }

  /** What earlier guards have charged in a store. */
  chargedAt(location: unknown): Check[] {
    if (!this.hits.length) return [];
    return this.hits.flatMap((hit) => (hit.location === location ? hit.checks : []));
  }

  /** Has the response's headers describe this decision, unless an earlier one is tighter. */
  show(decision: Decision, style: HeaderStyle): void {
    const { tightest: verdict, allowed } = decision;
    const earlier = this.#shown?.verdict;
    if (allowed && (style === "false" || (earlier && tighter(earlier, verdict) === earlier)))
      return;
    this.#shown = { verdict, style, atMs: Date.now() };
  }

  /** The adapter calls this just before the response's head is sent. */
  respond(status: number, headers?: ResponseHeaders): void {
    const shown = this.#shown;
    if (shown && headers) writeLimitHeaders(headers, shown.style, shown.verdict, shown.atMs);
    for (const listener of this.onStatus.splice(0)) listener(status);
  }

  /** The adapter calls this after the last byte, or when the caller has gone. */
  end(): void {
    for (const listener of this.onEnd.splice(0)) listener();
  }
}
