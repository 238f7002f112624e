// Finds the client's address behind proxies.

import { cached } from "../cache.js";
import { Identity } from "../identity.js";
import {
  addressText,
  DEFAULT_IPV6_PREFIX,
  type Ip,
  isWithin,
  type Network,
  parseIp,
  parseNetwork,
} from "../ip.js";
import { bad, count, headerName, list } from "../settings.js";

export interface AddressOptions {
  /** The networks whose address header is believed, besides loopback and Unix sockets. */
  trustedProxies?: string | readonly string[];
  /** Instead: how many proxies every request passes. */
  trustedHops?: number;
  /** The header that those proxies write. The default is `X-Forwarded-For`. */
  addressHeader?: string;
  /** IPv6 clients share a quota by network. The default length is 56. */
  ipv6Prefix?: number;
}

export interface Client {
  ip?: Ip;
  address: string;
  identity: Identity;
  isProxy: boolean;
}

/** A header's lines, joined by commas. */
export type ReadHeader = (lowerCaseName: string) => string | undefined;

const ADDRESS_HEADERS = ["x-forwarded-for", "forwarded", "x-real-ip", "cf-connecting-ip"];
const PRIVATE_RANGES = ["private", "uniqueLocal", "linkLocal", "carrierGradeNat"];
const MAX_ENTRY_LENGTH = 80;
const UNKNOWN: Client = { address: "unknown", identity: new Identity("ip", ""), isProxy: false };
const UNIX_SOCKET: Client = { ...UNKNOWN, isProxy: true };

export function networks(setting: string, given?: string | readonly string[]): Network[] {
  return list(given).map(
    (text) => parseNetwork(text) ?? bad(setting, "networks such as 10.0.0.0/8", text),
  );
}

/** The function that it returns takes the peer's address: null for a Unix socket. */
export function clientFinder(
  options: AddressOptions,
  warnOnce: (topic: string, message: string) => void,
) {
  const proxies = networks("trustedProxies", options.trustedProxies);
  const hops = count("trustedHops", options.trustedHops ?? 0, 0, 100);
  const ipv6Prefix = count("ipv6Prefix", options.ipv6Prefix ?? DEFAULT_IPV6_PREFIX, 0, 128);
  const name = headerName(options.addressHeader ?? "x-forwarded-for");
  if (hops && proxies.length) {
    throw new RangeError(
      "set trustedProxies or trustedHops, not both: trustedHops believes every peer",
    );
  }
  const parseShort = cached((entry): Client | null => {
    const ip = parseIp(entry);
    if (!ip) return null;
    const address = addressText(ip, ipv6Prefix);
    const isProxy = ip.range() === "loopback" || isWithin(ip, proxies);
    return { ip, address, identity: new Identity("ip", address), isProxy };
  });
  const parse = (entry = "") => (entry.length > MAX_ENTRY_LENGTH ? null : parseShort(entry));
  const parseEntry = name === "forwarded" ? (element = "") => parse(forwardedFor(element)) : parse;

  return (peer: string | null | undefined, header: ReadHeader): Client => {
    let client = peer === null ? UNIX_SOCKET : (parse(peer) ?? UNKNOWN);
    const value = header(name);
    if (!hops && !client.isProxy) {
      if (value && client.ip && PRIVATE_RANGES.includes(client.ip.range())) {
        warnOnce(
          "proxy",
          `ignoring ${name} from ${client.ip}. If that is your proxy, all its clients share one quota until you set trustedProxies or trustedHops`,
        );
      }
      return client;
    }
    if (value === undefined) {
      const unread = ADDRESS_HEADERS.find((other) => header(other) !== undefined);
      if (unread) {
        warnOnce(
          "header",
          `a trusted proxy sends ${unread} but not ${name}, so all its clients share one quota. If the proxy writes that header itself, set addressHeader to it`,
        );
      }
      return client;
    }
    const entries = list(value);
    if (hops) return parseEntry(entries.at(-hops)) ?? client;
    while (client.isProxy) {
      const hop = parseEntry(entries.pop());
      if (!hop) break;
      client = hop;
    }
    return client;
  };
}

/** Quotes are disregarded in splitting, so that a forged open one can't hide the proxy's element. */
function forwardedFor(element: string): string {
  const values = element
    .split(";")
    .map((pair) => pair.trim())
    .filter((pair) => /^for=/i.test(pair));
  if (values.length !== 1 || element.split('"').length % 2 === 0) return "";
  return String(values[0])
    .slice(4)
    .replace(/^"(.*)"$/, "$1")
    .replace(/:_[\w.-]+$/, "");
}
