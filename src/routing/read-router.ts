/**
 * Decides where the plain reads of one pool's clients go, and keeps the marks that this depends on.
 *
 * A mark moves before the client can learn of the commit, so whatever it does next, on any connection, sees it moved.
 */

import { formatAddress, type ReadConsistency } from '../config/config.js';
import type { Pool } from '../pool/pool.js';
import type { CommandOutcome, RoutedClient, RoutedRequest, Router, RoutingStatus } from '../pool/router.js';
import type { Server } from '../pool/server.js';
import { Mark } from '../session/marks.js';
import type { Session } from '../session/session.js';
import { CONSISTENCY_SETTING, type Command, parseConsistency } from '../sql/command.js';
import type { Frame } from '../wire/frame.js';
import { takeCommand } from './command-flight.js';
import { runCommand } from './commands.js';
import { Lanes } from './lanes.js';
import type { Monitor } from './monitor.js';
import { PrimaryGate } from './primary-gate.js';
import { Read, type ReadObserver } from './read.js';
import { Replica } from './replica.js';
import { type Chooser, ReplicaChoice } from './replica-choice.js';
import { Topology, type TopologyListener } from './topology.js';

/** Returns what makes the router of each pool. The pools of one database on the same hosts share a topology. */
export function readRouters(): (pool: Pool) => Router {
  const topologies = new Map<string, Topology>();
  return (pool) => {
    const { destination, replicas } = pool.spec;
    const key = [destination.database, ...[destination.address, ...replicas].map(formatAddress)].join('\0');
    for (const [other, { used }] of topologies) if (!used) topologies.delete(other);
    const topology = topologies.get(key) ?? new Topology(pool);
    topologies.set(key, topology);
    return new ReadRouter(pool, topology);
  };
}

class ReadRouter implements Router, Chooser, TopologyListener {
  /** One for each host, since any may become a replica. None if the database has no replicas. */
  readonly replicas: readonly Replica[];
  closed = false;
  private readonly lanes: Lanes;
  private readonly gate: PrimaryGate | undefined;
  private readonly observers = new Map<Replica | undefined, ReadObserver>();
  private readonly fallbacks = { behind: 0, unavailable: 0, failed: 0 };
  private unmarkedCommits: number;

  constructor(
    readonly pool: Pool,
    readonly topology: Topology,
  ) {
    const hosts = topology.lone ? [] : topology.monitors;
    this.lanes = new Lanes(pool);
    this.replicas = hosts.map((monitor) => new Replica(pool, this, topology, monitor));
    this.gate = pool.gate = topology.lone ? undefined : new PrimaryGate(pool, topology);
    this.unmarkedCommits = pool.catalog.unmarkedCommits;
    for (const replica of [undefined, ...this.replicas])
      this.observers.set(replica, this.observerOf(replica));
    topology.join(this);
    // By then the pool has its password.
    pool.host.defer(() => this.tick(pool.host.now()));
  }

  get connections(): number {
    const own = this.replicas.reduce((sum, { pool }) => sum + pool.servers.size, 0);
    return this.topology.used
      ? own
      : this.topology.monitors.reduce((sum, { connections }) => sum + connections, own);
  }

  now(): number {
    return this.pool.host.now();
  }

  take(client: RoutedClient, frame: Frame): RoutedRequest | undefined {
    const { spec, catalog } = this.pool;
    const { session } = client;
    if (session.rich || spec.mode === 'session')
      return session.rich ? undefined : takeCommand(client, frame, this);
    const { lone } = this.topology;
    const inLane = spec.sharedPipelines && !this.lanes.quiet;
    let read = inLane || !lone ? Read.recognize(client, frame, catalog) : undefined;
    if (
      read === undefined &&
      !lone &&
      spec.replicaPolicy.readOnlyTransactions &&
      spec.mode === 'transaction'
    ) {
      read = Read.recognizeTransaction(client, frame, catalog);
    }
    if (read === undefined) return takeCommand(client, frame, this);
    if (lone) this.lanes.add(read);
    else this.choose(read, session);
    return read;
  }

  run(session: Session, command: Command, done: (outcome: CommandOutcome) => void): () => void {
    const { topology } = this;
    const consistency = this.consistencyOf(session);
    const mark = this.markFor(session, consistency, new Mark());
    topology.clock.absorb(mark, session.marks.written);
    let stopped = false;
    const stop = runCommand(command, { topology, session, consistency, mark }, (outcome) =>
      this.pool.host.defer(() => stopped || done(outcome)),
    );
    return () => {
      stopped = true;
      stop();
    };
  }

  onReady(session: Session, { facts, home }: Server, mayHaveCommitted: boolean): void {
    const { clock, poolMark, lone } = this.topology;
    if (home !== this.pool) {
      const replica = this.replicas.find(({ pool }) => pool === home);
      this.onRead(session, replica);
      return;
    }
    if (!lone && session.marks.reading) this.onRead(session, undefined);
    if (facts === undefined ? !mayHaveCommitted : !facts.committed) return;
    if (lone) this.pool.catalog.unmarkedCommits++;
    const { written } = session.marks;
    if (facts === undefined || lone) {
      written.moment = poolMark.moment = clock.now;
    } else {
      clock.raise(written, facts.commit.lsn);
      clock.raise(poolMark, written.lsn);
    }
  }

  /** It tells of a commit that may have been made anywhere. */
  onNotification({ marks }: Session): void {
    const { clock, poolMark, lone } = this.topology;
    marks.written.moment = poolMark.moment = clock.now;
    if (lone) this.pool.catalog.unmarkedCommits++;
  }

  tick(nowMs: number): void {
    for (const { pool } of this.replicas) pool.tick(nowMs);
    if (!this.closed) this.topology.tick(nowMs);
  }

  close(reason: string): void {
    if (this.closed) return;
    this.closed = true;
    this.topology.leave(this, reason);
    for (const replica of this.replicas) replica.drop(reason);
  }

  status(): RoutingStatus {
    const hosts = this.replicas.map((replica) => replica.status());
    return { lanes: this.lanes.status(), hosts, fallbacks: { ...this.fallbacks } };
  }

  onPrimaryKnown(): void {
    this.gate?.onPrimaryKnown();
    for (const replica of this.replicas) {
      if (!this.topology.follows(replica.monitor.standing)) replica.drop('it no longer follows the primary');
    }
  }

  onHostDown(monitor: Monitor): void {
    this.replicas.find((replica) => replica.monitor === monitor)?.drop('the replica is down');
  }

  onReplicaChosen(read: Read, replica: Replica): void {
    read.observer = this.observers.get(replica);
    if (read.transaction) replica.reads++;
    replica.add(read);
  }

  onPrimaryChosen(read: Read, cause?: 'behind' | 'unavailable'): void {
    if (cause !== undefined) this.fallbacks[cause]++;
    read.observer = this.observers.get(undefined);
    this.lanes.add(read);
  }

  private choose(read: Read, session: Session): void {
    const consistency = this.consistencyOf(session);
    session.marks.reading = true;
    // A standby refuses that level.
    if (
      consistency === 'primary' ||
      session.settings.get('default_transaction_isolation') === 'serializable'
    ) {
      this.onPrimaryChosen(read);
      return;
    }
    const choice = new ReplicaChoice(this, read, session, this.pool.spec.replicaPolicy.waitTimeoutMs);
    this.markFor(session, consistency, choice.mark);
    this.topology.waitlist.add(choice);
  }

  /** A value that only set_config could have let through keeps the client off replicas. */
  private consistencyOf({ settings, login }: Session): ReadConsistency {
    const value = settings.get(CONSISTENCY_SETTING) || login.get(CONSISTENCY_SETTING);
    return value ? (parseConsistency(value) ?? 'primary') : this.pool.spec.replicaPolicy.readConsistency;
  }

  /** Moves `mark` to what a read must see. */
  private markFor({ marks }: Session, consistency: ReadConsistency, mark: Mark): Mark {
    const { clock, poolMark } = this.topology;
    const { unmarkedCommits } = this.pool.catalog;
    if (unmarkedCommits !== this.unmarkedCommits) poolMark.moment = clock.now;
    this.unmarkedCommits = unmarkedCommits;
    clock.absorb(mark, marks.awaited);
    if (consistency !== 'eventual') clock.absorb(mark, marks.written);
    if (consistency === 'pool') clock.absorb(mark, poolMark);
    if (consistency === 'cluster') mark.moment = clock.now;
    return mark;
  }

  private observerOf(replica: Replica | undefined): ReadObserver {
    return {
      onAnswered: (session) => {
        if (replica !== undefined) replica.reads++;
        this.onRead(session, replica);
      },
      onDeclined: () => {
        if (replica !== undefined) this.fallbacks.failed++;
      },
    };
  }

  /** What any host has shown was committed on the primary before now. */
  private onRead(session: Session, replica: Replica | undefined): void {
    const { marks } = session;
    marks.reading = false;
    // Or a client that accepts stale reads could be kept on the primary for as long as the replicas lag at all.
    if (replica === undefined && this.consistencyOf(session) === 'eventual') return;
    marks.seen.moment = this.topology.clock.now;
    marks.seenOn = replica?.monitor.run;
  }
}
