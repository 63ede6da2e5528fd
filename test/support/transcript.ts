/**
 * Backend messages as lines of text, to compare one session with another.
 *
 * Left out is only what differs between any two sessions or builds: process ids, cancel keys, table
 * OIDs, the number of a temp schema, and places in the server's source. Bytes are shown as latin1, so
 * that a wrong encoding shows too.
 */

export interface Message {
  readonly type: string;
  readonly body: Buffer;
}

function strings(body: Buffer): string[] {
  return body.toString('latin1').split('\0').slice(0, -1);
}

/** The fields of an ErrorResponse or NoticeResponse, by their one-letter codes. */
export function fieldsOf({ body }: Message): Record<string, string> {
  return Object.fromEntries(
    strings(body)
      .filter(Boolean)
      .map((field) => [field[0], field.slice(1)]),
  );
}

export function errorsOf(messages: readonly Message[]): Record<string, string>[] {
  return messages.filter(({ type }) => type === 'E').map(fieldsOf);
}

function columnsOf(body: Buffer, encoding: BufferEncoding): (string | null)[] {
  const columns: (string | null)[] = [];
  for (let at = 2; at < body.length; ) {
    const length = body.readInt32BE(at);
    columns.push(length < 0 ? null : body.toString(encoding, at + 4, at + 4 + length));
    at += 4 + Math.max(length, 0);
  }
  return columns;
}

export function rowsOf(messages: readonly Message[]): (string | null)[][] {
  return messages.filter(({ type }) => type === 'D').map(({ body }) => columnsOf(body, 'utf8'));
}

function rowDescription(body: Buffer): string[] {
  const columns: string[] = [];
  for (let at = 2; at < body.length; ) {
    const end = body.indexOf(0, at);
    const [type, modifier] = [body.readUInt32BE(end + 7), body.readInt32BE(end + 13)];
    const [position, format] = [body.readInt16BE(end + 5), body.readInt16BE(end + 17)];
    columns.push(`${body.toString('latin1', at, end)} #${position} ${type}(${modifier}) format ${format}`);
    at = end + 19;
  }
  return columns;
}

function content(message: Message): unknown {
  const { type, body } = message;
  switch (type) {
    case 'E':
    case 'N': {
      const { F: _file, L: _line, R: routine, ...fields } = fieldsOf(message);
      // Drivers recognise a stale statement by this routine name, and prepare it again.
      if (routine === 'RevalidateCachedQuery') fields.R = routine;
      return Object.fromEntries(Object.entries(fields).sort());
    }
    case 'D':
      return columnsOf(body, 'latin1');
    case 'T':
      return rowDescription(body);
    case 'A':
      return strings(body.subarray(4));
    case 'C':
    case 'S':
      return strings(body);
    case 'K':
      return '';
    default:
      return body.toString('latin1');
  }
}

/** Adjacent ParameterStatus messages are sorted: they are a set, in an order that each version picks. */
export function transcribe(messages: readonly Message[]): string[] {
  const lines: string[] = [];
  const statuses: string[] = [];
  for (const message of messages) {
    const line = `${message.type} ${JSON.stringify(content(message))}`.replace(/pg_temp_\d+/g, 'pg_temp');
    if (message.type === 'S') statuses.push(line);
    else lines.push(...statuses.splice(0).sort(), line);
  }
  return [...lines, ...statuses.sort()];
}
