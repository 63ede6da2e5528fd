/** Builders of frontend messages. They share no code with src/, so a fault there cannot cancel out. */

/** A string is sent as UTF-8; a Buffer carries any other encoding. */
export type Text = string | Buffer;

export const PROTOCOL_3_0 = 0x3_0000;

export function int16(value: number): Buffer {
  return Buffer.from([(value >> 8) & 0xff, value & 0xff]);
}

export function int32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32BE(value);
  return bytes;
}

export function cstring(text: Text): Buffer {
  return Buffer.concat([Buffer.from(text), Buffer.alloc(1)]);
}

function untyped(...parts: Buffer[]): Buffer {
  const body = Buffer.concat(parts);
  return Buffer.concat([int32(body.length + 4), body]);
}

export function message(type: string, ...parts: Buffer[]): Buffer {
  return Buffer.concat([Buffer.from(type, 'latin1'), untyped(...parts)]);
}

function values(list: readonly (Text | null)[]): Buffer {
  const encoded = list.map((value) =>
    value === null ? int32(-1) : Buffer.concat([int32(Buffer.byteLength(value)), Buffer.from(value)]),
  );
  return Buffer.concat([int16(list.length), ...encoded]);
}

function formats(binary: boolean | undefined): Buffer {
  return binary ? Buffer.concat([int16(1), int16(1)]) : int16(0);
}

export function startup(parameters: Record<string, Text>, version = PROTOCOL_3_0): Buffer {
  return untyped(int32(version), ...Object.entries(parameters).flat().map(cstring), Buffer.alloc(1));
}

export const sslRequest = untyped(int32(80877103));
export const gssEncRequest = untyped(int32(80877104));

/** `key` is the body of BackendKeyData. */
export function cancelRequest(key: Buffer): Buffer {
  return untyped(int32(80877102), key);
}

export function query(sql: Text): Buffer {
  return message('Q', cstring(sql));
}

export function parse(name: string, sql: Text, types: readonly number[] = []): Buffer {
  return message('P', cstring(name), cstring(sql), int16(types.length), Buffer.concat(types.map(int32)));
}

export function bind(
  statement: string,
  parameters: readonly (Text | null)[] = [],
  options: { portal?: string; binary?: boolean } = {},
): Buffer {
  const format = formats(options.binary);
  return message('B', cstring(options.portal ?? ''), cstring(statement), format, values(parameters), format);
}

export function execute(portal = '', maxRows = 0): Buffer {
  return message('E', cstring(portal), int32(maxRows));
}

export const describeStatement = (name = '') => message('D', Buffer.from('S'), cstring(name));
export const describePortal = (name = '') => message('D', Buffer.from('P'), cstring(name));
export const closeStatement = (name = '') => message('C', Buffer.from('S'), cstring(name));
export const closePortal = (name = '') => message('C', Buffer.from('P'), cstring(name));
export const copyData = (data: Text) => message('d', Buffer.from(data));
export const copyFail = (reason: string) => message('f', cstring(reason));
export const copyDone = message('c');
export const flush = message('H');
export const sync = message('S');
export const terminate = message('X');

/** Arguments and result are in text format. */
export function functionCall(oid: number, ...parameters: (Text | null)[]): Buffer {
  return message('F', int32(oid), int16(0), values(parameters), int16(0));
}

/** Bind, Describe and Execute of a statement that was parsed before. */
export function invoke(statement: string, ...parameters: (Text | null)[]): Buffer {
  return Buffer.concat([bind(statement, parameters), describePortal(), execute()]);
}

/** One statement through the unnamed statement and portal, without a Sync. */
export function extended(sql: Text, ...parameters: (Text | null)[]): Buffer {
  return Buffer.concat([parse('', sql), invoke('', ...parameters)]);
}

/** One 'Z' for each message in `bytes` that ordinarily earns a ReadyForQuery. */
export function readiesOwed(bytes: Buffer): string {
  let owed = '';
  for (let at = 0; at < bytes.length; at += 1 + bytes.readInt32BE(at + 1)) {
    if ('QSF'.includes(bytes.toString('latin1', at, at + 1))) owed += 'Z';
  }
  return owed;
}
