// IP addresses and networks, and how they are written in keys.

import { isIP } from "node:net";
import ipaddr from "ipaddr.js";

export type Ip = ipaddr.IPv4 | ipaddr.IPv6;
export type Network = [Ip, number];

export const DEFAULT_IPV6_PREFIX = 56;

/** One address, with or without brackets, a port and a zone. */
export function parseIp(text: string): Ip | undefined {
  const withPort = /^(?:\[([^\]]+)\](?::\d+)?|([\d.]+):\d+)$/.exec(text);
  const bare = (withPort?.[1] ?? withPort?.[2] ?? text).replace(/%.*/s, "");
  return isIP(bare) && ipaddr.isValid(bare) ? ipaddr.process(bare) : undefined;
}

/** `10.0.0.0/8`, or one address. */
export function parseNetwork(text: string): Network | undefined {
  const [, address = "", length] = /^([^/]*)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  const ip = parseIp(address);
  if (!ip) return undefined;
  const width = ip.kind() === "ipv4" ? 32 : 128;
  const mappedBits = width === 32 && address.includes("::") ? 96 : 0;
  const bits = length === undefined ? width : Number(length) - mappedBits;
  return bits >= 0 && bits <= width ? [ip, bits] : undefined;
}

export function isWithin(ip: Ip | undefined, networks: Network[]): boolean {
  return networks.some(([base, bits]) => ip?.kind() === base.kind() && ip.match(base, bits));
}

export function networkText([ip, bits]: Network): string {
  if (ip.kind() === "ipv4" && bits === 32) return ip.toString();
  const family = ip.kind() === "ipv4" ? ipaddr.IPv4 : ipaddr.IPv6;
  return `${family.networkAddressFromCIDR(`${ip}/${bits}`)}/${bits}`;
}

/** An IPv4 address, the network around an IPv6 address, or `unknown`. */
export function addressText(ip: Ip | undefined, ipv6Prefix = DEFAULT_IPV6_PREFIX): string {
  return ip ? networkText([ip, ip.kind() === "ipv4" ? 32 : ipv6Prefix]) : "unknown";
}
