import type { IncomingMessage, ServerResponse } from "node:http";
import type { Decision } from "../decision.js";
import { Exchange } from "../http/exchange.js";
import { Guard, type GuardOptions } from "../http/guard.js";
import { peerOf, whenEnded } from "../http/node.js";
import { requireFunctions } from "../settings.js";

export interface FetchOptions<Rest extends unknown[]> extends GuardOptions<Request> {
  /** The socket's address, from the handler's arguments. The default suits `@hono/node-server`. */
  peer?: (request: Request, ...rest: Rest) => string | null | undefined;
}

/** What `@hono/node-server` passes after the request. */
interface NodeBindings {
  incoming: IncomingMessage;
  outgoing: ServerResponse;
}

class FetchExchange extends Exchange<Request> {
  node?: NodeBindings;

  header(name: string): string | undefined {
    return this.request.headers.get(name) ?? undefined;
  }

  /** Has the slots freed as soon as the caller goes, even if the handler is still at work. */
  watchCaller(): void {
    if (!this.onEnd.length) return;
    const end = () => this.end();
    if (this.node) whenEnded(this.node.incoming.socket, this.node.outgoing, end);
    else if (this.request.signal.aborted) end();
    else this.request.signal.addEventListener("abort", end);
  }
}

const NO_ADDRESS =
  "this server gives no address, so limits by address have one quota for all. Set peer or trustedHops";

const exchanges = new WeakMap<Request, FetchExchange>();

/** The decision of the last limit that applied to a request. */
export const decisionOf = (request: Request): Decision | undefined =>
  exchanges.get(request)?.decision;

/** Limits a handler from `Request` to `Response`. Such handlers may be nested. */
export function rateLimit<Rest extends unknown[]>(
  { peer, ...options }: FetchOptions<Rest>,
  handler: (request: Request, ...rest: Rest) => Response | Promise<Response>,
): (request: Request, ...rest: Rest) => Promise<Response> {
  requireFunctions({ peer, handler: handler ?? null });
  const guard = new Guard(options);
  const findPeer = (request: Request, rest: Rest, node?: NodeBindings) => {
    if (peer) return peer(request, ...rest);
    if (node) return peerOf(node.incoming.socket);
    if (!options.trustedHops) guard.logOnce("warn", NO_ADDRESS);
    return undefined;
  };
  const answer = async (exchange: FetchExchange, rest: Rest) => {
    const refusal = await guard.admit(exchange);
    exchange.watchCaller();
    return refusal ? new Response(refusal.body, refusal) : handler(exchange.request, ...rest);
  };

  return async (request, ...rest) => {
    const outer = exchanges.get(request);
    if (outer) return answer(outer, rest);
    const node = (rest[0] as NodeBindings)?.outgoing && (rest[0] as NodeBindings);
    const exchange = new FetchExchange(request, findPeer(request, rest, node));
    exchange.node = node;
    exchanges.set(request, exchange);
    try {
      return finished(exchange, await answer(exchange, rest));
    } catch (error) {
      exchange.respond(500);
      exchange.end();
      throw error;
    } finally {
      exchanges.delete(request);
    }
  };
}

/** A copy of the response, whose own headers may be immutable, with the rate-limit headers. */
function finished(exchange: FetchExchange, response: Response): Response {
  // An upgrade can't be copied, and some servers let its handler return nothing.
  if (!(response?.status >= 200)) {
    exchange.respond(101);
    exchange.end();
    return response;
  }
  const { status, statusText } = response;
  const headers = new Headers(response.headers);
  exchange.respond(status, {
    getHeader: (name) => headers.get(name),
    setHeader: (name, value) => headers.set(name, value),
    removeHeader: (name) => headers.delete(name),
  });
  let { body } = response;
  const end = () => exchange.end();
  if (!body || exchange.method === "HEAD") {
    end();
  } else if (exchange.onEnd.length && !exchange.node) {
    const { readable, writable } = new TransformStream();
    body.pipeTo(writable).then(end, end);
    body = readable;
  }
  return new Response(body, { status, statusText, headers });
}
