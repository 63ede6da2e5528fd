import { toText } from '../wire/protocol.js';
import { parseSettingEntries } from '../wire/rich.js';

/** What the latest rich ReadyForQuery said. docs/module.md has the meaning of each key. */
export interface SessionFacts {
  /** T */
  readonly tempObjects: boolean;
  /** H */
  readonly heldCursors: boolean;
  /** P */
  readonly preparedTransaction: boolean;
  /** S */
  readonly sqlPrepared: boolean;
  /** N */
  readonly listening: boolean;
  /** A */
  readonly advisoryLocks: boolean;
  /** L */
  readonly position: string;
  /** C */
  readonly lastCommit: string | undefined;
  /** From the latest G. A value that the user may not read is undefined. */
  readonly settings: ReadonlyMap<string, string | undefined>;
  /** Every pair of the message, those that are not known here included. */
  readonly pairs: ReadonlyMap<string, string>;
}

export function factsOf(
  pairs: ReadonlyMap<string, string>,
  previous: SessionFacts | undefined,
): SessionFacts {
  const changed = pairs.get('G');
  const entries = parseSettingEntries(changed ?? '').map(
    ({ name, value }) => [toText(name), value && toText(value)] as const,
  );
  return {
    tempObjects: pairs.get('T') === '1',
    heldCursors: pairs.get('H') === '1',
    preparedTransaction: pairs.get('P') === '1',
    sqlPrepared: pairs.get('S') === '1',
    listening: pairs.get('N') === '1',
    advisoryLocks: pairs.get('A') === '1',
    position: pairs.get('L') ?? '0/0',
    lastCommit: pairs.get('C'),
    settings: changed === undefined && previous !== undefined ? previous.settings : new Map(entries),
    pairs,
  };
}
