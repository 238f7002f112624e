import type { Request, RequestHandler } from "express";
import type { Decision } from "../decision.js";
import { Guard, type GuardOptions } from "../http/guard.js";
import { asError, NodeExchange } from "../http/node.js";
import { templateOf } from "./express-routes.js";

export { RateLimitStore } from "./express-store.js";

declare global {
  namespace Express {
    interface Request {
      /** The decision of the last limit that applied. */
      rateLimit?: Decision;
    }
  }
}

/** Middleware for an application or a router. On a route, that route has a count of its own. */
export function rateLimit(options: GuardOptions<Request>): RequestHandler {
  const guard = new Guard(options);
  const middleware: RequestHandler = (request, response, next) => {
    const exchange = NodeExchange.of(request, request, response);
    guard
      .admit(exchange, request, templateOf(request, middleware))
      .then((refusal) => {
        exchange.watchEnd();
        if (exchange.decision) request.rateLimit = exchange.decision;
        if (!refusal) return next();
        // Another middleware, such as a time-out, may have answered meanwhile.
        if (response.headersSent) return;
        response.status(refusal.status).set(refusal.headers).end(refusal.body);
      })
      .catch((reason) => next(asError(reason)));
  };
  return middleware;
}
