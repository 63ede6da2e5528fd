/** A position in the write-ahead log. */
export type Lsn = bigint;

/** Reads what pg_lsn reads. Returns undefined for anything else. */
export function parseLsn(text: string): Lsn | undefined {
  const [, high, low] = /^([\da-f]{1,8})\/([\da-f]{1,8})$/i.exec(text) ?? [];
  return high === undefined ? undefined : (BigInt(`0x${high}`) << 32n) | BigInt(`0x${low}`);
}

/** Prints as pg_lsn does. */
export function formatLsn(lsn: Lsn): string {
  return `${(lsn >> 32n).toString(16)}/${(lsn & 0xffffffffn).toString(16)}`.toUpperCase();
}

export function laterLsn(one: Lsn, other: Lsn): Lsn {
  if (one > other) return one;
  return other;
}
