// The request and response of node:http, which Express and Fastify have in common.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { Server, Socket } from "node:net";
import onHeaders from "on-headers";
import { Exchange, type HttpRequest } from "./exchange.js";

const EXCHANGE = Symbol("redis-rl");

/** Both frameworks take a rejection without a reason for success, and would serve the request. */
export const asError = (reason: unknown) =>
  (Object(reason) === reason ? reason : new Error(`a callback failed: ${String(reason)}`)) as Error;

/** Null for a Unix socket. A TCP client that has already gone has no address either. */
export function peerOf(socket: Socket & { server?: Server }): string | null | undefined {
  return socket.remoteAddress ?? (typeof socket.server?.address() === "string" ? null : undefined);
}

export class NodeExchange<R extends HttpRequest> extends Exchange<R> {
  readonly #headers: IncomingMessage["headers"];

  static of<R extends HttpRequest>(
    request: R,
    incoming: IncomingMessage,
    response: ServerResponse,
  ) {
    // Express gives each request and response a hidden class of its own, so a new property on
    // either costs about as much as the hit, and so does a WeakMap. On this array it is free.
    const holder = (incoming.rawHeaders ?? response) as { [EXCHANGE]?: NodeExchange<R> };
    const exchange = holder[EXCHANGE] ?? new NodeExchange(request, incoming, response);
    holder[EXCHANGE] = exchange;
    return exchange;
  }

  private constructor(
    request: R,
    private readonly incoming: IncomingMessage,
    private readonly response: ServerResponse,
  ) {
    super(request, peerOf(incoming.socket));
    this.#headers = incoming.headers;
    onHeaders(response, () => this.respond(response.statusCode, response));
  }

  header(name: string): string | undefined {
    return this.#headers[name]?.toString();
  }

  override firstHeader(name: string): string | undefined {
    const joined = this.header(name);
    if (!joined?.includes(", ")) return joined;
    const lines = this.incoming.rawHeaders;
    const at = lines.findIndex((text, i) => i % 2 === 0 && text.toLowerCase() === name);
    return at < 0 ? joined : lines[at + 1];
  }

  /** Call this after each guard, so that its slots are freed when the response ends. */
  watchEnd(): void {
    if (this.onEnd.length) whenEnded(this.incoming.socket, this.response, () => this.end());
  }
}

/** Calls `listener` after the response's last byte, or when the caller has gone. */
export function whenEnded(socket: Socket, response: ServerResponse, listener: () => void): void {
  const end = () => {
    socket.off("close", end);
    listener();
  };
  if (socket.destroyed || response.writableFinished) {
    listener();
  } else {
    response.once("close", end);
    // A pipelined response that has not had its turn is not told when the socket closes.
    if (response.socket === null) socket.once("close", end);
  }
}
