export type Reply = number | string | Reply[];

/** Runs the module's commands: in Redis, or in this process's memory. */
export interface Store {
  /** Equal for stores that hold the same counts. */
  readonly location: unknown;
  /** Whether a command can have only one key. */
  readonly isCluster: boolean;
  /** `args` begins with a key. Rejects with a LimiterError if Redis fails. */
  send(command: string, args: string[]): Promise<Reply>;
  close(): Promise<void>;
}

export interface Logger {
  warn(message: string): void;
  error(message: string): void;
}
