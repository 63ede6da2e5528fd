import type { Lsn } from '../wire/lsn.js';

/**
 * How far a replica must have replayed. It is a position, or a moment whose position has yet to be looked up, or the
 * later of the two. Both are on the clock of routing/replicas/wal-clock.ts.
 */
export class RequiredLsn {
  lsn: Lsn = 0n;
  /** The generation in which `lsn` was given. */
  generation = 0;
  /** 0 is none. */
  moment = 0;

  /** A replica can show a commit that the primary has logged, and hides until a synchronous standby has it. */
  constructor(readonly covers: 'visible commits' | 'logged commits' = 'visible commits') {}
}

/** What a client's next read must not fall behind. */
export class RequiredLsns {
  readonly written = new RequiredLsn();
  /** By WAIT FOR LSN. */
  readonly awaited = new RequiredLsn();
  /** The moment at which its last read ended. It binds every host but the one that served that read. */
  readonly seen = new RequiredLsn('logged commits');
  /** Undefined for the primary. */
  seenOn: object | undefined = undefined;
}
