/** Redis failed, or answered with an error. */
export class LimiterError extends Error {
  override name = "LimiterError";
}

/** The hit costs more than its rule ever allows, so waiting is no use. */
export class NeverFitsError extends Error {
  override name = "NeverFitsError";
}

/** The hit would not be allowed within the time-out. Nothing stays charged. */
export class WaitTimeoutError extends Error {
  override name = "WaitTimeoutError";
}
