export { type Cost, Decision, type Origin, Verdict } from "./decision.js";
export { LimiterError, NeverFitsError, WaitTimeoutError } from "./errors.js";
export type { GuardOptions } from "./http/guard.js";
export type { Refusal } from "./http/response.js";
export { Identity, type IdentityValue } from "./identity.js";
export {
  type HitOptions,
  Limiter,
  type LimiterOptions,
  type RuleUsage,
  type WaitOptions,
} from "./limiter.js";
export {
  type Missing,
  type OutagePolicy,
  Rule,
  type RuleOptions,
  type Rules,
} from "./rules/rule.js";
export { byHeader, byIp, byPath, byUser, type RequestView } from "./rules/sources.js";
export type { Server } from "./stores/connection.js";
export type { Logger } from "./stores/store.js";
