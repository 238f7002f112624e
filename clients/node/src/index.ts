export { type Cost, Decision, type Origin, Verdict } from "./decision.js";
export { LimiterError, NeverFitsError, WaitTimeoutError } from "./errors.js";
export type { GuardOptions, Refusal } from "./http/guard.js";
export { Identity, type IdentityValue } from "./identity.js";
export {
  type HitOptions,
  Limiter,
  type LimiterOptions,
  type RuleUsage,
  type WaitOptions,
} from "./limiter.js";
export type { Server } from "./redis/connection.js";
export type { Logger } from "./redis/outage-log.js";
export { type Missing, type OutagePolicy, Rule, type RuleOptions, type Rules } from "./rule.js";
export { byHeader, byIp, byPath, byUser, type RequestView } from "./sources.js";
