export interface Logger {
  warn(message: string): void;
  error(message: string): void;
}

const MINUTE_MS = 60_000;
const FAILURES_PER_MINUTE = 5;

/** Says when a server fails and recovers, without a line for every hit. */
export class OutageLog {
  #isAnnounced = false;
  #announcedAt: number[] = [];
  #rejectedAt = -MINUTE_MS;

  constructor(
    private readonly server: string,
    private readonly logger: Logger,
  ) {}

  failed(cause: string): void {
    if (this.#isAnnounced) return;
    // A server at the edge of its memory fails and recovers many times a second.
    this.#announcedAt = this.#announcedAt.filter((at) => performance.now() - at < MINUTE_MS);
    if (this.#announcedAt.length >= FAILURES_PER_MINUTE) return;
    this.#announcedAt.push(performance.now());
    this.#isAnnounced = true;
    this.logger.error(`redis-rl: ${this.server} is unavailable for rate limiting: ${cause}`);
  }

  recovered(): void {
    if (!this.#isAnnounced) return;
    this.#isAnnounced = false;
    this.logger.warn(`redis-rl: ${this.server} is back or replaced; rate limiting has resumed`);
  }

  /** An error that concerns one command, and is no outage. */
  rejected(cause: string): void {
    if (performance.now() - this.#rejectedAt < MINUTE_MS) return;
    this.#rejectedAt = performance.now();
    this.logger.error(`redis-rl: ${this.server} rejected a command: ${cause}`);
  }
}
