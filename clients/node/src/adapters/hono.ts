import type { Context, MiddlewareHandler } from "hono";
import type { Decision } from "../decision.js";
import { FetchExchange } from "../http/fetch.js";
import { Guard, type GuardOptions } from "../http/guard.js";
import { requireFunctions } from "../settings.js";

export interface HonoOptions extends GuardOptions<Context> {
  /** The socket's address. The default suits `@hono/node-server`. */
  peer?: (c: Context) => string | null | undefined;
}

/** `rateLimit` is the decision of the last limit that applied. */
export type RateLimitVariables = { rateLimit?: Decision };

/** Middleware for an application. On a route, that route has a count of its own. */
export function rateLimit({
  peer,
  ...options
}: HonoOptions): MiddlewareHandler<{ Variables: RateLimitVariables }> {
  requireFunctions({ peer });
  const guard = new Guard(options, (c) => c.get("user") ?? c.get("jwtPayload"));
  return async (c, next) => {
    const findPeer = peer && (() => peer(c));
    const answer = async (exchange: FetchExchange) => {
      const refusal = await guard.admit(exchange, c, templateOf(c));
      c.set("rateLimit", exchange.decision);
      if (refusal) c.res = c.newResponse(refusal.body as never, refusal as never);
      else await next();
      return c.res;
    };
    const response = await FetchExchange.serve(guard, c.req.raw, c.env as object, findPeer, answer);
    if (response === c.res) return;
    // Hono would merge the old response's headers into the new one.
    c.res = undefined;
    c.res = response;
  };
}

/** Nothing for middleware that covers every method and a whole tree of paths. */
function templateOf({ req }: Context): string | undefined {
  const route = req.matchedRoutes[req.routeIndex];
  if (!route || (route.method === "ALL" && route.path.endsWith("*"))) return undefined;
  // A parameter's pattern, as in `:id{[0-9]+}`, is no part of the scope.
  return route.path.replace(/(?<=:\w+)\{.*?\}(?=[/?]|$)/g, "");
}
