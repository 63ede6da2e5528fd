/** Memory for queued writes. As garbage, it would pile up by the tens of megabytes between collections. */

export const CHUNK_BYTES = 64 * 1024;
const MAX_SPARE_CHUNKS = 64;

const spareChunks: Buffer[] = [];

export function takeChunk(): Buffer {
  return spareChunks.pop() ?? Buffer.allocUnsafeSlow(CHUNK_BYTES);
}

export function returnChunk(chunk: Buffer): void {
  if (spareChunks.length < MAX_SPARE_CHUNKS) spareChunks.push(chunk);
}
