import type { Session } from '../session/session.js';
import type { Shape } from '../sql/analysis.js';
import { shapeOf } from '../sql/shapes.js';
import type { HeldInput } from '../wire/framer.js';
import { Frontend, HEADER_BYTES } from '../wire/protocol.js';

/** The statement that the message which a client is held at belongs to, unless that message is longer than `maxBytes`. */
export function heldStatement(input: HeldInput, session: Session, maxBytes: number): Shape | undefined {
  const { heldType, backlog, backlogStart } = input;
  if (heldType !== Frontend.Query && heldType !== Frontend.Parse && heldType !== Frontend.Bind)
    return undefined;
  const size = 1 + backlog.readInt32BE(backlogStart + 1);
  if (size > maxBytes) return undefined;
  const body = backlog.toString('latin1', backlogStart + HEADER_BYTES, backlogStart + size);
  const [first = '', second = ''] = body.split('\0', 2);
  if (heldType === Frontend.Bind) return session.statements.get(second)?.shape;
  const text = heldType === Frontend.Query ? first : second;
  return shapeOf(Buffer.from(text, 'latin1'), 0, text.length, session.dialect);
}
