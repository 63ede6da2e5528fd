/**
 * Keeps track of how far a replica must have replayed for each of one pool's clients.
 *
 * That rises before the client can learn of a commit, so it binds whatever the client does next, on any connection.
 */

import type { ReadConsistency } from '../../config/config.js';
import type { Pool } from '../../pool/pool.js';
import type { StatementsSent } from '../../pool/router.js';
import type { ModuleFacts } from '../../session/module-facts.js';
import type { RequiredLsn } from '../../session/required-lsn.js';
import type { Session } from '../../session/session.js';
import { CONSISTENCY_SETTING, consistencyInForce } from '../../sql/command.js';
import type { Lsn } from '../../wire/lsn.js';
import type { Monitor } from './monitor.js';
import type { Topology } from './topology.js';

export class LsnTracker {
  constructor(
    private readonly pool: Pool,
    private readonly topology: Topology,
  ) {}

  consistencyOf({ inForce, login }: Session): ReadConsistency {
    const value = inForce.get(CONSISTENCY_SETTING) || login.get(CONSISTENCY_SETTING);
    return consistencyInForce(value, this.pool.spec.replicaPolicy.readConsistency);
  }

  /** Moves `required` to what a read must see. */
  require({ requiredLsns }: Session, consistency: ReadConsistency, required: RequiredLsn): void {
    const { clock, poolWrites } = this.topology;
    this.allowForOthers(this.pool.catalog.commits);
    clock.absorb(required, requiredLsns.awaited);
    if (consistency !== 'eventual') clock.absorb(required, requiredLsns.written);
    if (consistency === 'pool') clock.absorb(required, poolWrites);
    if (consistency === 'cluster' || (consistency === 'pool' && this.pool.runtime.overlapping))
      required.moment = clock.now;
  }

  onPrimaryReady(session: Session, facts: ModuleFacts | undefined, statements: StatementsSent): void {
    const { lone, clock } = this.topology;
    if (!lone && statements.mayHaveRead) this.onRead(session, undefined);
    if (facts === undefined ? !statements.mayHaveCommitted : !facts.committed) return;
    const lsn = lone ? undefined : facts?.commit.lsn;
    this.onCommit(session, lsn);
    if (lsn === undefined || statements.mayHaveReadSince || this.consistencyOf(session) === 'eventual')
      return;
    // A commit comes after all that its transaction can have seen, and its position needs no asking.
    session.requiredLsns.seen.moment = 0;
    session.requiredLsns.seenOn = undefined;
    clock.raise(session.requiredLsns.seen, lsn);
  }

  /** Without a position, it was made at some time before now. */
  onCommit({ requiredLsns }: Session, lsn?: Lsn): void {
    const { catalog } = this.pool;
    const { clock, poolWrites, commitsCounted } = this.topology;
    const earlier = catalog.countCommit();
    this.allowForOthers(earlier);
    commitsCounted.set(catalog, (earlier + 1) | 0);
    for (const required of [requiredLsns.written, poolWrites]) {
      if (lsn === undefined) required.moment = clock.now;
      else clock.raise(required, lsn);
    }
  }

  /** What any host has shown was committed on the primary before now. */
  onRead(session: Session, replica: Monitor | undefined): void {
    // Or a client that accepts stale reads could be kept on the primary for as long as the replicas lag at all.
    if (replica === undefined && this.consistencyOf(session) === 'eventual') return;
    session.requiredLsns.seen.moment = this.topology.clock.now;
    session.requiredLsns.seenOn = replica?.run;
  }

  /**
   * Other workers commit too, and another line of [databases] may name this database with other replicas, or with none.
   * All that is known of their commits is that they were before now.
   */
  private allowForOthers(commits: number): void {
    const { catalog } = this.pool;
    const { clock, poolWrites, commitsCounted } = this.topology;
    if (commitsCounted.get(catalog) === commits) return;
    commitsCounted.set(catalog, commits);
    poolWrites.moment = clock.now;
  }
}
