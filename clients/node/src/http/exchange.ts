import { unescape as percentDecode } from "node:querystring";
import { RequestRecord } from "../core/record.js";
import { Arguments, type Output } from "../core/wire.js";
import type { Decision } from "../decision.js";
import type { RequestView } from "../sources.js";

/** The property by which a request leads to its exchange. */
export const EXCHANGE = Symbol("redis-rl");

/** What the requests of all frameworks have. */
export type HttpRequest = { method: string; url: string; originalUrl?: string };

/** The headers of a response that has not been sent yet. */
export interface ResponseHeaders {
  getHeader(name: string): string | number | string[] | null | undefined;
  setHeader(name: string, value: string): unknown;
  removeHeader(name: string): unknown;
}

/** It is told the response's status, and may give the index of a decision to give back. */
type Listener = (status: number) => Promise<number | undefined> | undefined;

/** Headers to set, or without a value to remove. */
type HeaderChange = [name: string, value: string | undefined][];

const names = new Arguments().call("headerNames");
/** What the core reads of an `OPTIONS` request, and what it may set in a response. */
export const PREFLIGHT_HEADERS = names.list(() => names.text());
const LIMIT_HEADERS = names.list(() => names.text());

const readChange = (out: Output): HeaderChange =>
  out.list(() => [LIMIT_HEADERS[out.number()] as string, out.maybeLatin1()]);

/** One request and its response, as all the guards on its way see them. An adapter fills it in. */
export abstract class Exchange implements RequestView {
  readonly record = new RequestRecord();
  address = "unknown";
  /** The decision of the last guard that had a rule for the request. */
  decision?: Decision;
  #listeners?: Listener[];
  #headers: HeaderChange = [];

  constructor(
    readonly request: HttpRequest,
    /** Null for a Unix socket. */
    readonly peer: string | null | undefined,
  ) {}

  /** A header's lines, or nothing if it is absent. */
  abstract lines(lowerCaseName: string): string[] | undefined;

  firstHeader(lowerCaseName: string): string | undefined {
    return this.lines(lowerCaseName)?.[0];
  }

  /** The request's target: a path or a whole URL, with its query. */
  private get target(): string {
    return this.request.originalUrl ?? this.request.url;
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

  get holdsSlots(): boolean {
    return this.record.holdsSlots;
  }

  /** Takes the rate-limit headers as they stand after a guard. */
  readHeaders(out: Output): void {
    this.#headers = readChange(out);
  }

  onStatus(listener: Listener): void {
    this.#listeners ??= [];
    this.#listeners.push(listener);
  }

  /** The adapter calls this just before the response's head is sent. */
  respond(status: number, headers?: ResponseHeaders): void {
    if (headers) this.#writeHeaders(headers);
    const asked = this.#listeners?.splice(0).map((listener) => listener(status));
    if (!asked) return;
    Promise.all(asked).then((answers) => {
      const agreeing = answers.filter((index) => index !== undefined);
      const write = (args: Arguments) => args.list(agreeing, (index) => args.number(index));
      if (agreeing.length) this.record.amendSoon("giveBack", write);
    });
  }

  /** Frees the slots. */
  end(): void {
    if (this.holdsSlots) this.record.amendSoon("release");
  }

  #writeHeaders(to: ResponseHeaders): void {
    let change = this.#headers;
    if (change.some(([name]) => to.getHeader(name) != null)) {
      const args = new Arguments().text(this.record.bytes, "latin1");
      for (const [name] of change) {
        for (const line of [to.getHeader(name) ?? []].flat())
          args.text(name).text(`${line}`, "latin1");
      }
      change = readChange(args.text(null).call("mergeHeaders"));
    }
    for (const [name, value] of change) {
      if (value === undefined) to.removeHeader(name);
      else to.setHeader(name, value);
    }
  }
}
