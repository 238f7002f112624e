// The request and response of node:http, which Express, Fastify and NestJS have in common.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { Server, Socket } from "node:net";
import onHeaders from "on-headers";
import { EXCHANGE, Exchange, type HttpRequest } from "./exchange.js";

/** Express and Fastify take a rejection without a reason for success, and would serve the request. */
export const asError = (reason: unknown) =>
  (Object(reason) === reason ? reason : new Error(`a callback failed: ${String(reason)}`)) as Error;

/** Null for a Unix socket. A TCP client that has already gone has no address either. */
export function peerOf(socket: Socket & { server?: Server }): string | null | undefined {
  return socket.remoteAddress ?? (typeof socket.server?.address() === "string" ? null : undefined);
}

/**
 * Express gives each request and response a hidden class of its own, so a new property on either
 * costs about as much as the hit, and so does a WeakMap. On the array of headers it is free.
 */
const holderOf = (incoming: IncomingMessage) =>
  (incoming.rawHeaders ?? incoming) as { [EXCHANGE]?: NodeExchange };

export class NodeExchange extends Exchange {
  readonly #headers: IncomingMessage["headers"];
  #isWatched = false;
  #hasCallerGone = false;
  #isAnswered = false;
  /** Stays unknown unless the framework says when its handler starts and ends. */
  #handler: "unknown" | "working" | "done" = "unknown";

  static find = (incoming: IncomingMessage) => holderOf(incoming)[EXCHANGE];

  static of(request: HttpRequest, incoming: IncomingMessage, response: ServerResponse) {
    const holder = holderOf(incoming);
    holder[EXCHANGE] ??= new NodeExchange(request, incoming, response);
    return holder[EXCHANGE];
  }

  private constructor(
    request: HttpRequest,
    private readonly incoming: IncomingMessage,
    private readonly response: ServerResponse,
  ) {
    super(request, peerOf(incoming.socket));
    this.#headers = incoming.headers;
    onHeaders(response, () => this.respond(response.statusCode, response));
  }

  lines(name: string): string[] | undefined {
    const joined = this.#headers[name]?.toString();
    if (joined === undefined) return undefined;
    if (!joined.includes(", ")) return [joined];
    const raw = this.incoming.rawHeaders ?? [];
    const lines = raw.filter((_, i) => i % 2 === 1 && raw[i - 1]?.toLowerCase() === name);
    // Middleware may have changed the header.
    return lines.join(", ") === joined ? lines : [joined];
  }

  /** Call this after each guard, so that its slots are freed in the end. */
  watchEnd(): void {
    if (!this.holdsSlots) return;
    if (this.#isWatched) this.#review();
    else this.#watch();
  }

  #watch(): void {
    this.#isWatched = true;
    const { incoming, response } = this;
    const onAnswer = () => {
      this.#isAnswered = true;
      this.#review();
    };
    whenClosed(incoming.socket, response, () => {
      if (response.writableEnded) return onAnswer();
      // The caller has gone, so the response has no event for its end any more. A stream that is
      // piped into it stops without ending it.
      const { end } = response;
      response.end = (...args: unknown[]) => {
        onAnswer();
        return end.apply(response, args as never);
      };
      response.once("pipe", onAnswer).once("unpipe", onAnswer);
      this.#hasCallerGone = true;
      this.#review();
    });
  }

  handlerIs(state: "unknown" | "working" | "done"): void {
    this.#handler = state;
    this.#review();
  }

  #review(): void {
    if (this.#handler === "working") return;
    if (this.#isAnswered || (this.#hasCallerGone && this.#handler === "done")) this.end();
    else if (this.#hasCallerGone) this.record.stopRenewing();
  }
}

/** Calls `listener` after the response's last byte, or when the caller has gone. */
export function whenClosed(socket: Socket, response: ServerResponse, listener: () => void): void {
  const close = () => {
    socket.off("close", close);
    response.off("close", close);
    listener();
  };
  if (socket.destroyed || response.writableFinished) {
    listener();
  } else {
    response.on("close", close);
    // A pipelined response that has not had its turn is not told when the socket closes.
    if (response.socket === null) socket.on("close", close);
  }
}
