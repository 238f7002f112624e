import type { FastifyInstance, FastifyReply, FastifyRequest, RouteHandlerMethod } from "fastify";
import type { Decision } from "../decision.js";
import type { GuardOptions } from "../http/guard.js";
import { asError, NodeExchange } from "../http/node.js";
import { routeGuards } from "../http/routes.js";
import { choice } from "../settings.js";

/** `onRequest` (the default) runs before the body is read, `preHandler` after authentication. */
type Hook = "onRequest" | "preHandler";
export type RouteOptions = Partial<GuardOptions<FastifyRequest>> & { hook?: Hook };
/** Without `rules`, only the routes that have their own are limited. */
export type PluginOptions = RouteOptions & Pick<GuardOptions<FastifyRequest>, "limiter">;

declare module "fastify" {
  interface FastifyRequest {
    /** The decision of the last limit that applied. */
    rateLimit?: Decision;
  }
  interface FastifyContextConfig {
    /** Options in place of the plugin's, with a count of the route's own. False for no limit. */
    rateLimit?: RouteOptions | false;
  }
}

/** Limits the routes of the context that registers it. */
export async function rateLimit(app: FastifyInstance, defaults: PluginOptions): Promise<void> {
  const guardOf = routeGuards<FastifyRequest>(defaults);
  const hookOf = ({ hook = defaults.hook }: RouteOptions) =>
    hook === undefined ? "onrequest" : choice("hook", hook, ["onrequest", "prehandler"]);
  // Bad options fail at start-up.
  hookOf(defaults);
  app.addHook("onRoute", (route) => {
    const own = route.config?.rateLimit;
    if (own) hookOf(own);
    if (guardOf(own)?.hasSlots) route.handler = watched(route.handler);
  });
  if (!app.hasRequestDecorator("rateLimit")) app.decorateRequest("rateLimit", undefined);

  const at =
    (hook: string) =>
    (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void) => {
      const { config, url } = request.routeOptions;
      const own = config?.rateLimit;
      const guard = guardOf(own);
      if (!guard || hookOf(own || defaults) !== hook) return done();
      const exchange = NodeExchange.of(request, request.raw, reply.raw);
      guard
        .admit(exchange, request, own ? url : undefined)
        .then((refusal) => {
          exchange.watchEnd();
          request.rateLimit = exchange.decision;
          if (refusal) reply.code(refusal.status).headers(refusal.headers).send(refusal.body);
          else done();
        })
        .catch((reason) => done(asError(reason)));
    };
  app.addHook("onRequest", at("onrequest"));
  app.addHook("preHandler", at("prehandler"));
}

/** Keeps a request's slots while an async handler works, also after the caller has gone. */
function watched(handler: RouteHandlerMethod): RouteHandlerMethod {
  return function (request, reply) {
    const exchange = NodeExchange.find(request.raw);
    if (!exchange?.holdsSlots) return handler.call(this, request, reply);
    // A handler that returns or awaits its reply never ends if the caller goes first.
    const { then } = reply;
    let awaitsReply = false;
    // biome-ignore lint/suspicious/noThenProperty: a reply is thenable
    reply.then = (...args) => {
      awaitsReply = true;
      exchange.handlerIs("unknown");
      return then.apply(reply, args);
    };
    const result = handler.call(this, request, reply);
    if (result instanceof Promise && !awaitsReply) {
      const end = () => exchange.handlerIs("done");
      exchange.handlerIs("working");
      result.then(end, end);
    }
    return result;
  };
}

// Fastify's way to say that a plugin's hooks belong to the context around it.
Object.assign(rateLimit, { [Symbol.for("skip-override")]: true });
