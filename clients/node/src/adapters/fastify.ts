import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import type { Decision } from "../decision.js";
import { Guard, type GuardOptions, routeScope } from "../http/guard.js";
import { asError, NodeExchange } from "../http/node.js";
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
  const limits = new WeakMap<object, { guard: Guard<FastifyRequest>; hook: string }>();
  const limitOf = (given: RouteOptions) => {
    if (!limits.has(given)) {
      const { hook = "onRequest", ...options } = { ...defaults, ...given };
      limits.set(given, {
        guard: new Guard(options as GuardOptions<FastifyRequest>),
        hook: choice("hook", hook, ["onrequest", "prehandler"]),
      });
    }
    return limits.get(given);
  };
  // Bad options fail at start-up.
  limitOf(defaults.rules === undefined ? { rules: "1/second" } : defaults);
  app.addHook("onRoute", ({ config }) => void (config?.rateLimit && limitOf(config.rateLimit)));
  if (!app.hasRequestDecorator("rateLimit")) app.decorateRequest("rateLimit", undefined);

  const at =
    (hook: string) =>
    (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void) => {
      const { config, url } = request.routeOptions;
      const own = config?.rateLimit;
      const given = own ?? (defaults.rules !== undefined && defaults);
      const limit = given && limitOf(given);
      if (!limit || limit.hook !== hook) return done();
      const exchange = NodeExchange.of(request, request.raw, reply.raw);
      limit.guard
        .admit(exchange, own ? routeScope(request.method, url) : undefined)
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

// Fastify's way to say that a plugin's hooks belong to the context around it.
Object.assign(rateLimit, { [Symbol.for("skip-override")]: true });
