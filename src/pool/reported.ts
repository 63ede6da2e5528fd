import type { Session } from '../session/session.js';
import { writeParameterStatus } from '../wire/backend.js';
import type { MessageWriter } from '../wire/writer.js';
import type { Server } from './server.js';

/** Sends ParameterStatus for each setting that the server reports otherwise than the client was last told. */
export function tellReported(
  out: MessageWriter,
  session: Session,
  { reported, newlyReported }: Server,
): void {
  if (session.reported === reported) return;
  for (const name of new Set([...newlyReported, ...reported.names()])) {
    const value = reported.get(name) ?? '';
    if (value !== session.reported.get(name)) writeParameterStatus(out, name, value);
  }
  newlyReported.clear();
  session.report(reported);
}
