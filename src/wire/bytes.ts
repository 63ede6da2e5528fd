/** Up to this size, a loop is quicker than `Buffer.copy`, which makes a view and calls into the runtime. */
const SHORT_COPY_BYTES = 320;

export function copyBytes(source: Buffer, start: number, end: number, target: Buffer, at: number): void {
  if (end - start > SHORT_COPY_BYTES) source.copy(target, at, start, end);
  else for (let from = start, to = at; from < end; ) target[to++] = source[from++] as number;
}

/** Whether a range holds just these bytes. */
export function sameBytes(expected: Buffer, bytes: Buffer, start: number, end: number): boolean {
  if (end - start !== expected.length) return false;
  if (end - start > SHORT_COPY_BYTES) return expected.compare(bytes, start, end) === 0;
  for (let at = start; at < end; at++) if (bytes[at] !== expected[at - start]) return false;
  return true;
}

/** The caller has checked the bounds, which Buffer's own methods do again at some cost. */
export function int32At(bytes: Buffer, at: number): number {
  return (uint16At(bytes, at) << 16) | uint16At(bytes, at + 2);
}

export function uint16At(bytes: Buffer, at: number): number {
  return ((bytes[at] as number) << 8) | (bytes[at + 1] as number);
}

export function setInt32(bytes: Buffer, at: number, value: number): void {
  bytes[at] = value >>> 24;
  bytes[at + 1] = value >>> 16;
  bytes[at + 2] = value >>> 8;
  bytes[at + 3] = value;
}
