/** Decides where the plain reads of one pool's clients go. */

import { formatAddress } from '../config/config.js';
import type { Pool, PoolRouter } from '../pool/pool.js';
import { waitTimeoutOf } from '../pool/pool-spec.js';
import type {
  ClassifiedRequest,
  CommandOutcome,
  HostState,
  RoutedClient,
  RoutedRequest,
  Router,
  StatementsSent,
} from '../pool/router.js';
import type { Server } from '../server/server.js';
import { RequiredLsn } from '../session/required-lsn.js';
import type { Session } from '../session/session.js';
import { needsPrimary } from '../sql/begin.js';
import type { Command } from '../sql/command.js';
import type { FallbackCause } from '../stats/counters.js';
import { runCommand } from './commands.js';
import { Lanes } from './lanes/lanes.js';
import { takeCommand } from './lone-command.js';
import { NameLookup } from './name-lookup.js';
import { Read, type ReadObserver } from './read.js';
import type { HostDefaults } from './replicas/host-defaults.js';
import { LastPrimary } from './replicas/last-primary.js';
import { LsnTracker } from './replicas/lsn-tracker.js';
import type { Monitor } from './replicas/monitor.js';
import { NEW_CLIENT_WAIT_MS, Outage } from './replicas/outage.js';
import { PrimaryGate } from './replicas/primary-gate.js';
import { Replica } from './replicas/replica.js';
import { type Chooser, ReplicaChoice } from './replicas/replica-choice.js';
import { Topology, type TopologyListener } from './replicas/topology.js';

/** Returns what makes the router of each pool. The pools of one database on the same hosts share a topology. */
export function readRouters(): (pool: Pool) => PoolRouter {
  const topologies = new Map<string, Topology>();
  /** These outlast every pool. There is at most one for each line of [databases]. */
  const lastPrimaries = new Map<string, LastPrimary>();
  return (pool) => {
    const { destination, replicas } = pool.spec;
    const addresses = [destination.address, ...replicas].map(formatAddress).sort();
    const hosts = addresses.join();
    const key = `${hosts}\0${destination.database}`;
    for (const [other, { used }] of topologies) if (!used) topologies.delete(other);
    const lastPrimary = lastPrimaries.get(hosts) ?? new LastPrimary(pool.runtime.counterTable, addresses);
    const topology = topologies.get(key) ?? new Topology(pool, lastPrimary);
    lastPrimaries.set(hosts, lastPrimary);
    topologies.set(key, topology);
    return new ReadRouter(pool, topology);
  };
}

class ReadRouter implements Router, Chooser, TopologyListener {
  /** One for each host, since any may become a replica. None if the database has no replicas. */
  readonly replicas: readonly Replica[];
  readonly standbys: readonly Pool[];
  closed = false;
  private readonly lanes: Lanes;
  private readonly outage: Outage | undefined;
  private readonly gate: PrimaryGate | undefined;
  readonly lsnTracker: LsnTracker;
  private readonly onPrimary: ReadObserver = {
    onAnswered: (session) => this.lsnTracker.onRead(session, undefined),
    onDeclined: () => {},
  };

  constructor(
    readonly pool: Pool,
    readonly topology: Topology,
  ) {
    const hosts = topology.lone ? [] : topology.monitors;
    this.lanes = new Lanes(pool);
    const primaryDefaults = (): HostDefaults =>
      (this.replicas[hosts.indexOf(topology.primary)] as Replica).defaults;
    this.replicas = hosts.map((monitor) => new Replica(pool, this, topology, monitor, primaryDefaults));
    this.standbys = this.replicas.map((replica) => replica.pool);
    this.outage = topology.lone ? undefined : new Outage(pool, topology, this.replicas);
    this.gate = pool.gate = this.outage && new PrimaryGate(pool, topology, this.outage);
    this.lsnTracker = new LsnTracker(pool, topology);
    topology.join(this);
    // By then the pool has its password.
    pool.runtime.defer(() => this.tick(pool.runtime.now()));
  }

  get connections(): number {
    const own = this.replicas.reduce(
      (sum, { pool, defaults }) => sum + pool.servers.connections + defaults.servers.connections,
      0,
    );
    return this.topology.used
      ? own
      : this.topology.monitors.reduce((sum, { connections }) => sum + connections, own);
  }

  get substitute(): Pool | undefined {
    const replica = this.outage?.substitute();
    return typeof replica === 'object' ? replica.pool : undefined;
  }

  get needed(): boolean {
    const { topology, pool } = this;
    const known = pool.logins.current !== undefined && !pool.retired;
    return (
      known && topology.primaryIsDown && topology.monitors.some(({ status }) => topology.follows(status))
    );
  }

  take(client: RoutedClient, request: ClassifiedRequest): RoutedRequest | undefined {
    const { spec, catalog } = this.pool;
    const { session } = client;
    this.topology.catchUp();
    if (session.rich) return undefined;
    if (request.command !== undefined) return takeCommand(client, request, this.pool);
    const { lone } = this.topology;
    const { lazyBlock } = client;
    const betterRelayed = lone && lazyBlock === undefined && (!spec.sharedPipelines || this.lanes.quiet);
    if (spec.mode === 'session' || betterRelayed) return undefined;
    const transactions =
      !lone && spec.replicaPolicy.readOnlyTransactions && !client.listening && spec.mode === 'transaction';
    const read =
      transactions && request.shape.begin?.readOnly && !needsPrimary(request.shape.begin)
        ? Read.ofTransaction(client, request)
        : Read.of(client, request, catalog);
    if (read === undefined) return this.lookUp(client, request);
    // It will be probed for everything, which takes a relay.
    if (this.pool.source !== 'module' && this.pool.versionChecks.cannotConfirm(read.dependencies))
      return undefined;
    if (lone) this.lanes.add(read);
    else this.choose(read, session);
    return read;
  }

  run(session: Session, command: Command, done: (outcome: CommandOutcome) => void): () => void {
    const { topology } = this;
    const consistency = this.lsnTracker.consistencyOf(session);
    const required = new RequiredLsn();
    this.lsnTracker.require(session, consistency, required);
    topology.clock.absorb(required, session.requiredLsns.written);
    const patienceMs = this.outage?.includes(session)
      ? NEW_CLIENT_WAIT_MS
      : waitTimeoutOf(this.pool.runtime.config, this.pool.spec);
    let stopped = false;
    const stop = runCommand(command, { topology, session, consistency, required, patienceMs }, (outcome) =>
      this.pool.runtime.defer(() => stopped || done(outcome)),
    );
    return () => {
      stopped = true;
      stop();
    };
  }

  onReady(session: Session, { facts, home }: Server, statements: StatementsSent): void {
    if (home === this.pool) this.lsnTracker.onPrimaryReady(session, facts, statements);
    else this.lsnTracker.onRead(session, this.replicas.find(({ pool }) => pool === home)?.monitor);
  }

  onCommitSeen(session: Session): void {
    this.lsnTracker.onCommit(session);
  }

  tick(nowMs: number): void {
    for (const replica of this.replicas) replica.tick(nowMs);
    if (!this.closed) this.topology.tick(nowMs);
    this.outage?.review();
  }

  close(reason: string): void {
    if (this.closed) return;
    this.closed = true;
    this.topology.leave(this, reason);
    for (const replica of this.replicas) {
      replica.drop(reason);
      replica.defaults.servers.dropAll(reason);
    }
  }

  hosts(): HostState[] {
    return this.replicas.map((replica) => replica.state());
  }

  onPrimaryKnown(): void {
    this.gate?.onPrimaryKnown();
    for (const replica of this.replicas) {
      if (!this.topology.follows(replica.monitor.status)) replica.drop('it no longer follows the primary');
    }
  }

  onHostDown(monitor: Monitor): void {
    this.replicas.find((replica) => replica.monitor === monitor)?.drop('the replica is down');
  }

  onPrimaryChosen(read: Read, cause?: FallbackCause): void {
    if (cause !== undefined) this.pool.meter.fallback(cause);
    if (read.block !== undefined && this.lsnTracker.consistencyOf(read.session) === 'eventual')
      read.block.aheadOfReplicas = true;
    read.observer = this.onPrimary;
    this.lanes.add(read);
  }

  /** It may yet turn out to be a plain read, which needs no primary, and lets a block stay lazy. */
  private lookUp(client: RoutedClient, { shape, complete }: ClassifiedRequest): RoutedRequest | undefined {
    if (complete === undefined || !shape.plannable) return undefined;
    const pool =
      this.substitute ?? (client.lazyBlock && !this.pool.versionChecks.denied ? this.pool : undefined);
    if (!pool?.catalog.analyze(shape).basis?.needsLookup) return undefined;
    if (this.outage !== undefined && pool !== this.pool) this.outage.lookedUp = true;
    return new NameLookup(pool, client, shape);
  }

  private choose(read: Read, session: Session): void {
    const consistency = this.lsnTracker.consistencyOf(session);
    // A standby refuses that level.
    if (
      consistency === 'primary' ||
      read.block?.retrying ||
      read.block?.aheadOfReplicas ||
      session.settings.get('default_transaction_isolation') === 'serializable'
    ) {
      this.onPrimaryChosen(read);
      return;
    }
    const choice = new ReplicaChoice(this, read, this.pool.spec.replicaPolicy.waitTimeoutMs);
    this.lsnTracker.require(session, consistency, choice.required);
    this.topology.waitQueue.add(choice);
  }
}
