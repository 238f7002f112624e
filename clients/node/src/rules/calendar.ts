// Time zones, and when a quota's period ends. A local time is held as the UTC time that reads alike.

import { cached } from "../cache.js";
import { DAY, fail } from "./units.js";

export interface Zone {
  name: string;
  /** Local time less UTC, at a moment. */
  offsetAt(ms: number): number;
}

const UTC: Zone = { name: "UTC", offsetAt: () => 0 };
/** Intl also takes some names that the module's database lacks, such as PST. */
const NOT_IANA = /^([^a-z]|systemv|(?!cet|eet|est|gmt|hst|met|mst|prc|roc|rok|uct|utc|wet)\w{3}$)/i;

function offsetMs(text: string): number {
  const [, sign, h = 0, m = 0, s = 0] = /([+-])(\d+):(\d+)(?::(\d+))?/.exec(text) ?? [];
  return (sign === "-" ? -1000 : 1000) * (+h * 3600 + +m * 60 + +s);
}

/** Null for UTC. */
export const parseZone = cached((name): Zone | null => {
  if (/^((etc\/)?utc|[+-]00:00)$/i.test(name)) return null;
  if (/^[+-]([01]\d|2[0-3]):[0-5]\d$/.test(name)) return { name, offsetAt: () => offsetMs(name) };
  try {
    const timeZone = NOT_IANA.test(name) ? "" : name;
    const format = new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "longOffset" });
    const spelt = format.resolvedOptions().timeZone;
    return {
      name: spelt.toLowerCase() === name.toLowerCase() ? spelt : name,
      offsetAt: (ms) => offsetMs(format.format(ms)),
    };
  } catch {
    return fail(
      `unknown time zone '${name.slice(0, 64)}'; use a name such as Asia/Tokyo, or an offset such as +09:00`,
    );
  }
});

/** A local time that occurs twice is the earlier moment. One that is skipped moves forward. */
function momentOf(local: number, zone: Zone): number {
  const [before, after] = [zone.offsetAt(local - DAY), zone.offsetAt(local + DAY)];
  const fits = (offset: number) => zone.offsetAt(local - offset) === offset;
  return local - (fits(before) || !fits(after) ? before : after);
}

const monthOf = (local: number) =>
  new Date(local).getUTCFullYear() * 12 + new Date(local).getUTCMonth();

function inMonth(origin: number, month: number): number {
  const lastDay = Date.UTC(2000, month - 24_000 + 1, 0);
  const day = Date.UTC(2000, month - 24_000, new Date(origin).getUTCDate());
  return Math.min(day, lastDay) + (((origin % DAY) + DAY) % DAY);
}

interface Period {
  windowMs: number;
  months: number;
  zone?: Zone;
  untilMs?: number;
}

/**
 * The end of the period that holds `now`. Periods count from `untilMs` if it is given. Otherwise
 * months count from January of year 0, weeks from Monday, 5 January 1970, and all else from 1970.
 */
export function periodEnd({ windowMs, months, zone = UTC, untilMs }: Period, now: number): number {
  if (untilMs !== undefined && untilMs > now) return untilMs;
  const firstDay = !months && windowMs % (7 * DAY) === 0 ? 4 * DAY : 0;
  const origin = untilMs === undefined ? firstDay : untilMs + zone.offsetAt(untilMs);
  if (!months && zone === UTC)
    return now + windowMs - ((now + windowMs - (origin % windowMs)) % windowMs);
  const today = now + zone.offsetAt(now);
  const firstMonth = untilMs === undefined ? 0 : monthOf(origin);
  const elapsed = months
    ? monthOf(today) - firstMonth
    : Math.floor(today / DAY) - Math.floor(origin / DAY);
  const step = months || windowMs / DAY;
  // Each end is counted from the origin, so a short month does not shorten the later ones.
  for (let count = Math.floor(elapsed / step) * step; ; count += step) {
    const end = momentOf(months ? inMonth(origin, firstMonth + count) : origin + count * DAY, zone);
    if (end > now) return end;
  }
}
