/** The packets that open a connection. They have a length and a code, and no type byte. */

import { Refusal, SqlState } from './error-response.js';
import { Frame } from './frame.js';
import { PROTOCOL_3_0, ProtocolError } from './protocol.js';
import type { MessageWriter } from './writer.js';

/** A server's own limit. */
export const MAX_STARTUP_BYTES = 10_004;
/** A packet has room for thousands, which once read would take twenty times its size. */
const MAX_STARTUP_PARAMETERS = 256;

/** The first byte of a TLS handshake. No start-up packet is long enough to begin with it. */
export const TLS_HANDSHAKE = 0x16;

const CANCEL_REQUEST = (1234 << 16) | 5678;
const SSL_REQUEST = (1234 << 16) | 5679;
const GSSENC_REQUEST = (1234 << 16) | 5680;

export interface StartupMessage {
  readonly kind: 'startup';
  readonly minorVersion: number;
  /** In the order sent. */
  readonly parameters: ReadonlyMap<string, string>;
  /** The names that begin with `_pq_.`, which ask for extensions of the protocol. */
  readonly protocolOptions: readonly string[];
}

export type StartupPacket =
  | StartupMessage
  | { readonly kind: 'ssl' | 'gssenc' }
  /** `key` is the body of the BackendKeyData that the client was given. */
  | { readonly kind: 'cancel'; readonly key: Buffer };

/** The size of the packet that `bytes` begins with, or undefined while that cannot be told. */
export function startupPacketSize(bytes: Buffer): number | undefined {
  if (bytes.length < 4) return undefined;
  const size = bytes.readInt32BE(0);
  if (size < 8 || size > MAX_STARTUP_BYTES) throw new ProtocolError('invalid length of startup packet');
  return size;
}

export function readStartupPacket(packet: Buffer): StartupPacket {
  const frame = Frame.ofBody(packet.subarray(4));
  const code = frame.int32();
  if (code === CANCEL_REQUEST) return { kind: 'cancel', key: frame.rest() };
  if (code === SSL_REQUEST) return { kind: 'ssl' };
  if (code === GSSENC_REQUEST) return { kind: 'gssenc' };

  if (code >>> 16 !== 3) throw unsupportedProtocol(code);
  const parameters = new Map<string, string>();
  const protocolOptions: string[] = [];
  for (let name = frame.string(); name !== ''; name = frame.string()) {
    const value = frame.string();
    if (name.startsWith('_pq_.')) protocolOptions.push(name);
    else parameters.set(name, value);
    if (parameters.size + protocolOptions.length > MAX_STARTUP_PARAMETERS) {
      const message = `a startup packet can have at most ${MAX_STARTUP_PARAMETERS} parameters`;
      throw new Refusal(SqlState.ProgramLimitExceeded, message);
    }
  }
  frame.expectEnd();
  return { kind: 'startup', minorVersion: code & 0xffff, parameters, protocolOptions };
}

/** Once encryption is settled, a server takes the code of a request for it as a version of the protocol. */
export function lateRequest(kind: 'ssl' | 'gssenc'): Refusal {
  return unsupportedProtocol(kind === 'ssl' ? SSL_REQUEST : GSSENC_REQUEST);
}

function unsupportedProtocol(code: number): Refusal {
  const message = `unsupported frontend protocol ${code >>> 16}.${code & 0xffff}: server supports 3.0 to 3.2`;
  return new Refusal(SqlState.FeatureNotSupported, message);
}

export function writeStartupMessage(
  out: MessageWriter,
  parameters: ReadonlyMap<string, string>,
  version = PROTOCOL_3_0,
): void {
  out.beginUntyped().int32(version);
  for (const [name, value] of parameters) out.string(name).string(value);
  out.byte(0).end();
}

export function writeCancelRequest(out: MessageWriter, key: Buffer): void {
  out.beginUntyped().int32(CANCEL_REQUEST).bytes(key).end();
}

export function writeSslRequest(out: MessageWriter): void {
  out.beginUntyped().int32(SSL_REQUEST).end();
}
