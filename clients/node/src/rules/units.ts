// Windows and durations as people write them: `minute`, `10s`, `1.5 hours`.

export const DAY = 86_400_000;
export const MAX_DURATION = 366 * DAY;

export interface Window {
  ms: number;
  /** 0 unless it is in months or years. */
  months: number;
}

/** The short spelling and the full one come first. */
const UNITS = [
  { spellings: ["ms", "millisecond", "milliseconds"], ms: 1, months: 0 },
  { spellings: ["s", "second", "seconds", "sec", "secs"], ms: 1000, months: 0 },
  { spellings: ["m", "minute", "minutes", "min", "mins"], ms: 60_000, months: 0 },
  { spellings: ["h", "hour", "hours", "hr", "hrs"], ms: 3_600_000, months: 0 },
  { spellings: ["d", "day", "days"], ms: DAY, months: 0 },
  { spellings: ["w", "week", "weeks"], ms: 7 * DAY, months: 0 },
  { spellings: ["mo", "month", "months"], ms: 30 * DAY, months: 1 },
  { spellings: ["y", "year", "years", "yr", "yrs"], ms: 365 * DAY, months: 12 },
];

export function fail(cause: string): never {
  throw new RangeError(cause);
}

export const asciiLower = (text: string) => text.replace(/[A-Z]+/g, (part) => part.toLowerCase());

export function timesUnit(count: string, word: string): Window {
  const found = word ? `unknown unit '${word.slice(0, 32)}'` : "the unit is missing";
  const unit =
    UNITS.find(({ spellings }) => spellings.includes(asciiLower(word))) ??
    fail(`${found}; use ms, second, minute, hour, day, week, month or year`);
  const range = "a time must be whole milliseconds, from 1 ms to 366 days";
  const [, whole, decimals = ""] = /^(\d+)(?:\.(?=\d)(\d{0,15}?)0*)?$/.exec(count) ?? fail(range);
  if (unit.months && decimals) fail("months and years need a whole count");
  const [scaled, scale] = [
    BigInt(whole + decimals) * BigInt(unit.ms),
    10n ** BigInt(decimals.length),
  ];
  const ms = Number(scaled / scale);
  if (scaled % scale || ms < 1 || ms > MAX_DURATION) fail(range);
  return { ms, months: Number(whole) * unit.months };
}

/** In the largest unit that needs no fraction. */
export function windowText({ ms, months }: Window): string {
  const length = months || ms;
  const size = (unit: Window) => (months ? unit.months : unit.months ? 0 : unit.ms);
  const unit = UNITS.findLast((unit) => length % size(unit) === 0) as (typeof UNITS)[0];
  return length === size(unit)
    ? `${unit.spellings[1]}`
    : `${length / size(unit)}${unit.spellings[0]}`;
}
