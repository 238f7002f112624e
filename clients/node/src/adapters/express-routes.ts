// Express tells a route its own template, but of the routers around it only the text that the
// caller sent. This file alone reads the router's layers, to get their templates too.

import type { Request } from "express";

interface Match {
  path: string;
  params: object;
  /** From Express 5.3 on. */
  pattern?: unknown;
}

interface Layer extends Match {
  route?: unknown;
  handle: { stack?: Layer[]; router?: { stack: Layer[] }; _router?: { stack: Layer[] } };
  /** Before Express 5.3, this leaves the match in the layer. */
  match(path: string): Match | boolean;
}

/** The whole template of the request's route, if `middleware` is one of that route's handlers. */
export function templateOf(request: Request, middleware: unknown): string | undefined {
  const { route } = request;
  if (!route?.stack.some((layer: Layer) => layer.handle === middleware)) return undefined;
  const { app, baseUrl } = request;
  if (!baseUrl) return String(route.path);
  const appPath = app.path().replace(/\/+/g, "/").replace(/\/$/, "");
  const withinApp = ["", ...baseUrl.split("/").slice(appPath.split("/").length)].join("/");
  const mounts = appPath + (mountsOf(route, app as unknown as Layer["handle"], withinApp) ?? "");
  return mounts && route.path === "/" ? mounts : mounts + route.path;
}

function mountsOf(route: unknown, handle: Layer["handle"], url: string): string | undefined {
  for (const layer of handle.stack ?? (handle._router ?? handle.router)?.stack ?? []) {
    if (layer.route === route && !url) return "";
    const found = !layer.route && layer.handle.stack && layer.match(url || "/");
    if (!found) continue;
    const { path, params, pattern } = found === true ? layer : found;
    const inner = mountsOf(route, layer.handle, url.slice(path.length));
    if (inner === undefined) continue;
    const names = Object.keys(params).map((name) => `/:${name}`);
    const template = typeof pattern === "string" ? pattern : names.join("") || path.toLowerCase();
    return template.replace(/\/$/, "") + inner;
  }
  return undefined;
}
