/** A strict reader of the rich ReadyForQuery. It shares no code with src/, so a fault there cannot cancel out. */

export type Pairs = Record<string, string>;

/** A byte order mark at the start of a piece is content like any other. */
const utf8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true });

/** The pairs of a message's body as they were sent. Throws unless each is whole, and UTF-8 by itself. */
export function piecesOf(body: Buffer): [key: string, value: string][] {
  let at = 1;
  const take = () => {
    const end = at + 1 + body.readUInt8(at);
    if (end > body.length) throw new Error(`a pair runs past the end of ${body.toString('hex')}`);
    const text = utf8.decode(body.subarray(at + 1, end));
    at = end;
    return text;
  };
  const pieces: [string, string][] = [];
  while (at < body.length) pieces.push([take(), take()]);
  return pieces;
}

/** In the order of the message, with long values joined. */
export function pairsOf(body: Buffer): Pairs {
  const pairs: Pairs = {};
  let previous: string | undefined;
  for (const [key, value] of piecesOf(body)) {
    if (key in pairs && key !== previous) throw new Error(`the pieces of ${key} are not adjacent`);
    pairs[key] = (pairs[key] ?? '') + value;
    previous = key;
  }
  return pairs;
}

/** The entries of G or D, still escaped. */
export function entriesOf(value = ''): string[] {
  return value === '' ? [] : value.split('&');
}

/** Undoes the escaping of a name or value in G or D. Throws at one that was left out or is misspelled. */
export function bytesOf(escaped: string): Buffer {
  if (!/^(?:%[0-9A-F]{2}|(?![%&=!])[!-~])*$/.test(escaped)) throw new Error(`badly escaped: ${escaped}`);
  return Buffer.from(
    escaped.replace(/%(..)/g, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16))),
    'latin1',
  );
}

/** The entries of G from a UTF8 database. A name keeps its `!`, and a value that was withheld is null. */
export function settingsOf(value: string): Record<string, string | null> {
  const settings: Record<string, string | null> = {};
  for (const entry of entriesOf(value)) {
    const [, mark = '', escapedName = '', text] = /^(!?)([^=]+)(?:=(.*))?$/.exec(entry) ?? [];
    const name = `${mark}${bytesOf(escapedName)}`;
    if (name in settings) throw new Error(`${name} is twice in ${value}`);
    settings[name] = text === undefined ? null : bytesOf(text).toString();
  }
  return settings;
}

/** Throws unless `text` is spelled as pg_lsn spells it. */
export function lsn(text: string | null | undefined): bigint {
  const [, high, low] = /^(0|[1-9A-F][0-9A-F]{0,7})\/(0|[1-9A-F][0-9A-F]{0,7})$/.exec(text ?? '') ?? [];
  if (!high || !low) throw new Error(`not a WAL position: ${text}`);
  return (BigInt(`0x${high}`) << 32n) | BigInt(`0x${low}`);
}
