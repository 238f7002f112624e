/** Redis failed, or answered with an error. */
export class LimiterError extends Error {
  override name = "LimiterError";

  /**
   * `mayHaveRun` is false when the command certainly changed nothing. If the server was out of
   * reach, `recovery` resolves when it is worth asking again, with any reply that came too late.
   */
  constructor(
    message: string,
    readonly mayHaveRun = false,
    readonly recovery?: Promise<unknown>,
  ) {
    super(message);
  }
}

/** The hit costs more than its rule ever allows, so waiting is no use. */
export class NeverFitsError extends Error {
  override name = "NeverFitsError";
}

/** The hit would not be allowed within the time-out. Nothing stays charged. */
export class WaitTimeoutError extends Error {
  override name = "WaitTimeoutError";
}
