import type { Lsn } from '../wire/lsn.js';

/**
 * How far a replica must have replayed. It is a position, or a moment whose position has yet to be looked up, or the
 * later of the two. Both are on the clock of routing/wal-clock.ts.
 */
export class Mark {
  lsn: Lsn = 0n;
  /** The era in which `lsn` was given. */
  era = 0;
  /** 0 is none. */
  moment = 0;
}

/** What a client's next read must not fall behind. */
export class ClientMarks {
  readonly written = new Mark();
  /** By WAIT FOR LSN. */
  readonly awaited = new Mark();
  /** The moment at which its last read ended. It binds every host but the one that served that read. */
  readonly seen = new Mark();
  /** Undefined for the primary. */
  seenOn: object | undefined = undefined;
}
