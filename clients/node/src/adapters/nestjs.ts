import type { Guard, GuardOptions, RenderedRefusal } from "../http/guard.js";
import { NodeExchange } from "../http/node.js";
import { routeGuards } from "../http/routes.js";
import { Limiter } from "../limiter.js";
import type { AnyRequest } from "../rule.js";

export type RouteOptions<R = AnyRequest> = Partial<GuardOptions<R>>;

/** What a guard needs of NestJS's `ExecutionContext`. */
interface Context {
  getType(): string;
  getClass(): object;
  getHandler(): object;
  getArgs(): AnyRequest[];
}

const OPTIONS = "redis-rl:options";
/** NestJS has loaded reflect-metadata, which adds these. */
const metadata = Reflect as unknown as {
  defineMetadata(key: string, value: unknown, target: object): void;
  getMetadata(key: string, target: object): RouteOptions | false | undefined;
};

/**
 * For a handler or a controller: options in place of the guard's, with a count for each route.
 * False for no limit.
 */
export function RateLimit<R = AnyRequest>(options: RouteOptions<R> | false) {
  // Bad options fail here, and not in a request.
  if (options) routeGuards<R>({ limiter: new Limiter("memory"), rules: "1/second" })(options);
  return (target: object, _name?: string | symbol, method?: PropertyDescriptor): void =>
    metadata.defineMetadata(OPTIONS, options, method?.value ?? target);
}

/** Works on Express and on Fastify. Without `rules`, it limits only what has `@RateLimit`. */
export class RateLimitGuard<R = AnyRequest> {
  readonly #guardOf: (own?: RouteOptions<R> | false) => Guard<R> | undefined;

  constructor(options: RouteOptions<R> & Pick<GuardOptions<R>, "limiter">) {
    this.#guardOf = routeGuards(options);
  }

  async canActivate(context: Context): Promise<boolean> {
    const own =
      metadata.getMetadata(OPTIONS, context.getHandler()) ??
      metadata.getMetadata(OPTIONS, context.getClass());
    const guard = this.#guardOf(own);
    if (!guard) return true;
    if (context.getType() !== "http") {
      guard.logOnce("warn", `RateLimitGuard limits only HTTP routes, not ${context.getType()}`);
      return true;
    }
    const [request, response] = context.getArgs();
    const exchange = NodeExchange.of(request, request.raw ?? request, response.raw ?? response);
    const template = own ? (request.routeOptions?.url ?? request.route?.path) : undefined;
    const refusal = await guard.admit(exchange, request, template);
    exchange.watchEnd();
    if (exchange.decision) request.rateLimit = exchange.decision;
    if (!refusal) return true;
    for (const [name, value] of Object.entries(refusal.headers)) response.header(name, value);
    throw await exceptionOf(refusal);
  }
}

/** Exception filters see a refusal. NestJS sends an object as JSON, and a file as it is. */
async function exceptionOf({ status, body, headers }: RenderedRefusal): Promise<Error> {
  const { HttpException, StreamableFile } = await import("@nestjs/common");
  const text = Buffer.from(body).toString();
  const isObject = headers["content-type"] === "application/json" && text.startsWith("{");
  return new HttpException(isObject ? JSON.parse(text) : new StreamableFile(body), status);
}
