/** The constants of PostgreSQL's frontend/backend protocol, under the manual's names. */

const code = (letter: string): number => letter.charCodeAt(0);

export const Frontend = {
  Bind: code('B'),
  Close: code('C'),
  CopyData: code('d'),
  CopyDone: code('c'),
  CopyFail: code('f'),
  Describe: code('D'),
  Execute: code('E'),
  Flush: code('H'),
  FunctionCall: code('F'),
  Parse: code('P'),
  Password: code('p'),
  Query: code('Q'),
  Sync: code('S'),
  Terminate: code('X'),
} as const;

export const Backend = {
  Authentication: code('R'),
  BackendKeyData: code('K'),
  BindComplete: code('2'),
  CloseComplete: code('3'),
  CommandComplete: code('C'),
  CopyBothResponse: code('W'),
  CopyData: code('d'),
  CopyDone: code('c'),
  CopyInResponse: code('G'),
  CopyOutResponse: code('H'),
  DataRow: code('D'),
  EmptyQueryResponse: code('I'),
  ErrorResponse: code('E'),
  FunctionCallResponse: code('V'),
  NegotiateProtocolVersion: code('v'),
  NoData: code('n'),
  NoticeResponse: code('N'),
  NotificationResponse: code('A'),
  ParameterDescription: code('t'),
  ParameterStatus: code('S'),
  ParseComplete: code('1'),
  PortalSuspended: code('s'),
  ReadyForQuery: code('Z'),
  RowDescription: code('T'),
} as const;

/** What a Describe or Close refers to. */
export const Target = { Statement: code('S'), Portal: code('P') } as const;

/** The status byte of ReadyForQuery. */
export const Status = { Idle: code('I'), InTransaction: code('T'), Failed: code('E') } as const;

export const PROTOCOL_3_0 = 3 << 16;
export const PROTOCOL_3_2 = PROTOCOL_3_0 | 2;

/** The type byte and the length. */
export const HEADER_BYTES = 5;

/** A server compares statement and portal names by this many bytes only. */
export const MAX_NAME_BYTES = 63;

/** The peer broke the protocol. Its connection cannot go on. */
export class ProtocolError extends Error {
  override readonly name = 'ProtocolError';
}

/**
 * Protocol text is kept as byte strings, one latin1 character for each byte, because its encoding is the
 * client's business. These two convert at the edges, where text is ours and so UTF-8.
 */
export function toBytes(text: string): string {
  return Buffer.from(text, 'utf8').toString('latin1');
}

export function toText(bytes: string): string {
  return isAscii(bytes) ? bytes : Buffer.from(bytes, 'latin1').toString('utf8');
}

/** Whether a byte string reads the same in every encoding. */
export function isAscii(bytes: string): boolean {
  return !/[\x80-\xff]/.test(bytes);
}

/** A copy of a byte string, to be kept. One that was cut from a longer string keeps all of that in memory. */
export function detached(bytes: string): string {
  return Buffer.from(bytes, 'latin1').toString('latin1');
}
