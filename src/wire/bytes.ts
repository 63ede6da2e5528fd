/** Up to this size, a loop is quicker than `Buffer.copy`, which makes a view and calls into the runtime. */
const SHORT_COPY_BYTES = 128;

export function copyBytes(source: Buffer, start: number, end: number, target: Buffer, at: number): void {
  if (end - start > SHORT_COPY_BYTES) source.copy(target, at, start, end);
  else for (let from = start, to = at; from < end; ) target[to++] = source[from++] as number;
}
