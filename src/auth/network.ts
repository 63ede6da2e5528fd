/** The addresses of an HBA rule. */

import { BlockList, isIP, isIPv6 } from 'node:net';
import ipaddr from 'ipaddr.js';

export interface Network {
  readonly address: string;
  readonly prefix: number;
}

/** A socket that listens on both families shows its IPv4 clients here. */
const MAPPED: Network = { address: '::ffff:0:0', prefix: 96 };

/** Rules are plain data, so each thread makes its own lists. */
const lists = new WeakMap<Network, BlockList>();

/** `mask` is a number of bits or a netmask. Undefined if the two do not make a network. */
export function networkOf(address: string, mask: string): Network | undefined {
  if (!isIP(address) || address.includes('%')) return undefined;
  let prefix: number | null = null;
  if (/^\d{1,3}$/.test(mask)) prefix = Number(mask);
  else if (isIP(mask) === isIP(address) && ipaddr.isValid(mask))
    prefix = ipaddr.parse(mask).prefixLengthFromSubnetMask();
  return prefix === null || prefix > (isIPv6(address) ? 128 : 32) ? undefined : { address, prefix };
}

export function onlyAddress({ address }: Network): Network {
  return { address, prefix: isIPv6(address) ? 128 : 32 };
}

export function contains(network: Network, address: string): boolean {
  // To BlockList, ::/0 holds every IPv4 address. To PostgreSQL it holds none.
  const isWiderThanIPv4 = isIPv6(network.address) && network.prefix < MAPPED.prefix;
  return isListed(network, address) && !(isWiderThanIPv4 && isListed(MAPPED, address));
}

function isListed(network: Network, address: string): boolean {
  let list = lists.get(network);
  if (list === undefined) {
    list = new BlockList();
    list.addSubnet(network.address, network.prefix, familyOf(network.address));
    lists.set(network, list);
  }
  return list.check(address.replace(/%.*/, ''), familyOf(address));
}

function familyOf(address: string): 'ipv4' | 'ipv6' {
  return isIPv6(address) ? 'ipv6' : 'ipv4';
}
