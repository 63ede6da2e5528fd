/** A library's settings exist only once it is loaded. One that a session has loaded is loaded again where it reads them. */

import { injectStatement } from '../../server/internal-query.js';
import { ask } from '../../server/own-transaction.js';
import { literal } from '../../session/apply.js';
import { isLibrary, libraryOf, SOME_LIBRARY } from '../../session/history.js';
import type { Session } from '../../session/session.js';
import type { Traces } from '../../sql/analysis.js';
import { AROUND_LIBRARY_NAME } from '../../sql/compiled.js';
import type { Link } from '../link.js';
import type { Wait } from '../state.js';

const NONE: readonly string[] = [];

/** The traces of the session's own libraries whose settings a statement reads. */
export function ownLibrariesRead(
  { traces: own }: Session,
  settingsRead: readonly string[],
  traces: Traces | undefined,
): readonly string[] {
  if ((settingsRead.length === 0 && traces === undefined) || !own.has(SOME_LIBRARY)) return NONE;
  const read = traces?.seesLibraries
    ? [...own.names()].filter(isLibrary)
    : [...settingsRead, ...(traces?.testedNames ?? NONE)].map(libraryOf);
  return read.filter((trace) => trace !== SOME_LIBRARY && own.has(trace));
}

/** The server must owe nothing. The client's next message waits for the answer. */
export function loadLibraries(link: Link, libraries: readonly string[]): Wait {
  const { server } = link;
  server.history.add(SOME_LIBRARY);
  for (const trace of libraries) {
    server.history.add(trace);
    server.history.loaded.add(trace);
  }
  const statements = libraries.map((trace) => loadStatement(trace.slice(0, -1)));
  if (!link.segmentOpen) {
    ask(server, statements, () => {});
    return link.waitFor('a library');
  }
  for (const sql of statements) injectStatement(server, sql);
  return link.drain('a library');
}

/** LOAD takes a superuser, but validating one of the library's functions does not. Language 13 is C. */
function loadStatement(library: string): string {
  return `SELECT pg_catalog.fmgr_c_validator(pg_catalog.min(oid)) FROM pg_catalog.pg_proc
    WHERE prolang OPERATOR(pg_catalog.=) 13::pg_catalog.oid AND pg_catalog.has_function_privilege(oid, 'EXECUTE')
    AND pg_catalog.regexp_replace(probin, ${literal(AROUND_LIBRARY_NAME.source)}, '', 'g') OPERATOR(pg_catalog.=) ${literal(library)}`;
}
