import type { Shape } from '../sql/analysis.js';
import { readRowType } from '../wire/backend.js';
import { sameBytes } from '../wire/bytes.js';
import type { Frame } from '../wire/frame.js';

/** A longer description is decoded each time. */
const MAX_KEPT_DESCRIPTION_BYTES = 2048;

const latest = new WeakMap<Shape, { readonly description: Buffer; readonly rowType: string }>();

/** Reads a RowDescription. Statements of one shape nearly always have the same, so this costs one comparison. */
export function rowTypeOf(shape: Shape, frame: Frame): string {
  const { bytes, start, end } = frame;
  const known = latest.get(shape);
  if (known !== undefined && sameBytes(known.description, bytes, start, end)) return known.rowType;
  const rowType = readRowType(frame.rewind());
  if (end - start <= MAX_KEPT_DESCRIPTION_BYTES) {
    const description = Buffer.allocUnsafeSlow(end - start);
    bytes.copy(description, 0, start, end);
    latest.set(shape, { description, rowType });
  }
  return rowType;
}
