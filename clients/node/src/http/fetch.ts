// `Request` and `Response`, which fetch handlers and Hono have in common.

import { AsyncLocalStorage } from "node:async_hooks";
import type { IncomingMessage, ServerResponse } from "node:http";
import onHeaders from "on-headers";
import { EXCHANGE, Exchange } from "./exchange.js";
import type { Guard } from "./guard.js";
import { peerOf, whenClosed } from "./node.js";

/** What `@hono/node-server` passes after the request. An upgrade has no `outgoing`. */
interface Bindings {
  incoming?: IncomingMessage;
  outgoing?: ServerResponse;
}

type Holder = Request & { [EXCHANGE]?: FetchExchange };
type Peer = string | null | undefined;

const NO_ADDRESS =
  "this server gives no address, so limits by address have one quota for all. Set peer or trustedHops";

/**
 * Middleware that measures an upload, such as Hono's `bodyLimit`, passes on a copy of the request.
 * Before Node 24 this storage slows every promise, so it is on only while such uploads last.
 */
const upload = new AsyncLocalStorage<FetchExchange>();
let uploads = 0;

export class FetchExchange extends Exchange {
  #isOver = false;

  /** The exchange that a guard has begun for this request, or for the one that it is a copy of. */
  static find(request: Holder): FetchExchange | undefined {
    const around = upload.getStore();
    return request[EXCHANGE] ?? (around?.request.url === request.url ? around : undefined);
  }

  /** Runs a guard and what it protects. The outermost one finishes the response. */
  static serve<R>(
    guard: Guard<R>,
    request: Holder,
    bindings: Bindings | undefined,
    peer: (() => Peer) | undefined,
    answer: (exchange: FetchExchange) => Promise<Response>,
  ): Promise<Response> {
    const outer = FetchExchange.find(request);
    if (outer && !outer.#isOver) return answer(outer);
    const socket = bindings?.incoming?.socket;
    if (!peer && !socket && !guard.countsHops) guard.logOnce("warn", NO_ADDRESS);
    const exchange = new FetchExchange(request, peer ? peer() : socket && peerOf(socket));
    request[EXCHANGE] = exchange;
    const run = () => exchange.#finish(answer, bindings);
    const { method } = request;
    if (method === "GET" || method === "HEAD" || request.headers.has("content-length"))
      return run();
    uploads++;
    return upload.run(exchange, run).finally(() => --uploads || upload.disable());
  }

  lines(name: string): string[] | undefined {
    const joined = (this.request as Request).headers.get(name);
    return joined === null ? undefined : [joined];
  }

  /** Slots are held until the handler has returned, and its response has been sent or dropped. */
  async #finish(answer: (exchange: this) => Promise<Response>, bindings: Bindings | undefined) {
    const { incoming, outgoing } = bindings ?? {};
    // Any other way to add a header takes the response off the server's fast path.
    if (outgoing) onHeaders(outgoing, () => this.respond(outgoing.statusCode, outgoing));
    let response: Response;
    try {
      response = await answer(this);
    } catch (error) {
      if (!outgoing) this.respond(500);
      this.end();
      throw error;
    } finally {
      this.#isOver = true;
    }
    if (!incoming || !outgoing) return this.#completed(response);
    if (this.holdsSlots) whenClosed(incoming.socket, outgoing, () => this.end());
    return response;
  }

  /** The response with the rate-limit headers, and with a body whose end frees the slots. */
  #completed(given: Response): Response {
    const end = () => this.end();
    // An upgrade can't be copied, and some servers let its handler return nothing.
    if (!(given?.status >= 200)) {
      this.respond(101);
      end();
      return given;
    }
    const { status, statusText } = given;
    const { method, signal } = this.request as Request;
    // The response's own headers may be immutable.
    const headers = new Headers(given.headers);
    this.respond(status, {
      getHeader: (name) => headers.get(name),
      setHeader: (name, value) => headers.set(name, value),
      removeHeader: (name) => headers.delete(name),
    });
    let { body } = given;
    if (!body || method === "HEAD" || signal.aborted) {
      end();
    } else if (this.holdsSlots) {
      const { readable, writable } = new TransformStream();
      body.pipeTo(writable).then(end, end);
      signal.addEventListener("abort", end);
      body = readable;
    }
    return new Response(body, { status, statusText, headers });
  }
}
