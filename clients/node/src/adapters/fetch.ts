import type { Decision } from "../decision.js";
import { FetchExchange } from "../http/fetch.js";
import { Guard, type GuardOptions } from "../http/guard.js";
import { requireFunctions } from "../settings.js";

export interface FetchOptions<Rest extends unknown[]> extends GuardOptions<Request> {
  /** The socket's address, from the handler's arguments. The default suits `@hono/node-server`. */
  peer?: (request: Request, ...rest: Rest) => string | null | undefined;
}

/** The decision of the last limit that applied to a request. */
export const decisionOf = (request: Request): Decision | undefined =>
  FetchExchange.find(request)?.decision;

/** Limits a handler from `Request` to `Response`. Such handlers may be nested. */
export function rateLimit<Rest extends unknown[]>(
  { peer, ...options }: FetchOptions<Rest>,
  handler: (request: Request, ...rest: Rest) => Response | Promise<Response>,
): (request: Request, ...rest: Rest) => Promise<Response> {
  requireFunctions({ peer, handler: handler ?? null });
  const guard = new Guard(options);
  return async (request, ...rest) => {
    const findPeer = peer && (() => peer(request, ...rest));
    return FetchExchange.serve(guard, request, rest[0] as object, findPeer, async (exchange) => {
      const refusal = await guard.admit(exchange, request);
      return refusal ? new Response(refusal.body, refusal) : handler(request, ...rest);
    });
  };
}
