/** The header of the PROXY protocol, versions 1 and 2, in which a balancer says whose connection it is passing on. */

import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import type { Address } from '../../config/config.js';
import { ProtocolError } from '../../wire/protocol.js';
import type { Ends } from '../net/net-channel.js';

const TEXT_SIGNATURE = Buffer.from('PROXY ');
const MAX_TEXT_BYTES = 107;
const TEXT_HEADER = /^PROXY TCP([46]) ([\da-fA-F:.]+) ([\da-fA-F:.]+) (0|[1-9]\d*) (0|[1-9]\d*)\r\n$/;

const BINARY_SIGNATURE = Buffer.from('\r\n\r\n\0\r\nQUIT\n');
/** The signature, then the version and command, the family and transport, and the length of the rest. */
const FIXED_BYTES = 16;
/** With the extensions behind the addresses, which are passed over. */
const MAX_PROXY_HEADER_BYTES = 4_096;
const Command = { Local: 0x20, Proxy: 0x21 } as const;
/** For TCP over IPv4 and IPv6. */
const ADDRESS_BYTES: ReadonlyMap<number, number> = new Map([
  [0x11, 4],
  [0x21, 16],
]);
/** Unspecified, and a Unix socket. */
const WITHOUT_ADDRESS = [0x00, 0x31];

/** Neither a start-up packet nor a TLS handshake begins with these bytes. */
export function beginsProxyHeader(firstByte: number | undefined): boolean {
  return firstByte === TEXT_SIGNATURE[0] || firstByte === BINARY_SIGNATURE[0];
}

/** The size of the header that `bytes` begins with, or undefined while that cannot be told. */
export function proxyHeaderSize(bytes: Buffer): number | undefined {
  const signature = bytes[0] === TEXT_SIGNATURE[0] ? TEXT_SIGNATURE : BINARY_SIGNATURE;
  const known = Math.min(bytes.length, signature.length);
  if (signature.compare(bytes, 0, known, 0, known) !== 0) throw malformed();
  if (signature === TEXT_SIGNATURE) {
    const end = bytes.subarray(0, MAX_TEXT_BYTES).indexOf('\n');
    if (end < 0 && bytes.length >= MAX_TEXT_BYTES) throw malformed();
    return end < 0 ? undefined : end + 1;
  }
  if (bytes.length < FIXED_BYTES) return undefined;
  const size = FIXED_BYTES + bytes.readUInt16BE(FIXED_BYTES - 2);
  if (size > MAX_PROXY_HEADER_BYTES) throw new ProtocolError('the PROXY header is too long');
  return size;
}

/** The client, and the address that it connected to. Undefined for a connection that is the balancer's own, such as a health check. */
export function readProxyHeader(header: Buffer): Ends | undefined {
  return header[0] === TEXT_SIGNATURE[0] ? readText(header.toString('latin1')) : readBinary(header);
}

function readText(line: string): Ends | undefined {
  if (/^PROXY UNKNOWN(?: .*)?\r\n$/.test(line)) return undefined;
  const [, family, from = '', to = '', fromPort, toPort] = TEXT_HEADER.exec(line) ?? [];
  const end = (host: string, port: number): Address => {
    if (isIP(host) !== Number(family) || port > 65_535) throw malformed();
    return { host, port };
  };
  return { remote: end(from, Number(fromPort)), local: end(to, Number(toPort)) };
}

function readBinary(header: Buffer): Ends | undefined {
  const command = header.readUInt8(BINARY_SIGNATURE.length);
  const protocol = header.readUInt8(BINARY_SIGNATURE.length + 1);
  if (command === Command.Local || (command === Command.Proxy && WITHOUT_ADDRESS.includes(protocol)))
    return undefined;
  const size = ADDRESS_BYTES.get(protocol);
  const body = header.subarray(FIXED_BYTES);
  if (command !== Command.Proxy || size === undefined || body.length < 2 * size + 4) throw malformed();
  const end = (which: number): Address => ({
    host: ipaddr.fromByteArray([...body.subarray(which * size, (which + 1) * size)]).toString(),
    port: body.readUInt16BE(2 * size + 2 * which),
  });
  return { remote: end(0), local: end(1) };
}

function malformed(): ProtocolError {
  return new ProtocolError('malformed PROXY header');
}
