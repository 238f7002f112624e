const TICKS = 5;

/**
 * Gives up every unanswered call when the oldest has been the oldest for a whole deadline.
 *
 * It counts a timer's ticks and reads no clock. A blocked event loop makes one late tick, and
 * sockets are read between ticks, so load in this process is never taken for a silent server.
 */
export class Deadline<T> {
  readonly pending = new Set<T>();
  #timer?: NodeJS.Timeout;

  constructor(
    private readonly ms: number,
    private readonly giveUp: (call: T) => void,
  ) {}

  add(call: T): void {
    // Sockets don't keep the process alive. This timer does, while a call is unanswered.
    if (this.pending.add(call).size > 1) return;
    if (this.#timer) this.#timer.ref();
    else this.#start(call);
  }

  delete(call: T): boolean {
    const wasPending = this.pending.delete(call);
    if (!this.pending.size) this.#timer?.unref();
    return wasPending;
  }

  #start(first: T): void {
    let watched = first;
    let ticks = 0;
    this.#timer = setInterval(() => {
      const [oldest] = this.pending;
      if (oldest === undefined) {
        clearInterval(this.#timer);
        this.#timer = undefined;
      } else if (oldest !== watched) {
        watched = oldest;
        ticks = 0;
      } else if (++ticks >= TICKS) {
        for (const call of this.pending) if (this.delete(call)) this.giveUp(call);
      }
    }, this.ms / TICKS);
  }
}
