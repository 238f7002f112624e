import { Guard, type GuardOptions } from "./guard.js";

/**
 * Gives the guard for a route, whose own options replace the defaults one by one. There is none
 * for `false`, or for a route without options where the defaults have no rules.
 */
export function routeGuards<R>(defaults: Partial<GuardOptions<R>>) {
  const guards = new WeakMap<object, Guard<R>>();
  const make = ({ hook: _, ...options }: Partial<GuardOptions<R>> & { hook?: string }) =>
    new Guard({ rules: "1/second", ...options } as GuardOptions<R>);
  // Bad defaults fail at start-up, also if they have no rules.
  const general = make(defaults);
  return (own?: Partial<GuardOptions<R>> | false): Guard<R> | undefined => {
    if (!own) return own === false || defaults.rules === undefined ? undefined : general;
    if (!guards.has(own)) guards.set(own, make({ rules: undefined, ...defaults, ...own }));
    return guards.get(own);
  };
}
