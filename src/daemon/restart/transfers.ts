import type { Participant } from '../../backends/participant.js';
import type { Runtime } from '../../io/runtime.js';
import type { Pools } from '../../pool/pools.js';
import type { LastingCounters } from '../../stats/shared-counters.js';
import { Refusal, SqlState } from '../../wire/error-response.js';
import { countClients } from '../connection-list.js';
import { Drain } from '../drain.js';
import { clientCaps } from '../login/client-registry.js';
import type { LoginHandler } from '../login/login-handler.js';
import type { SupervisorService } from '../services.js';
import { Arrivals } from './arrivals.js';
import { Departures } from './departures.js';
import { Permits } from './permits.js';
import {
  type Answer,
  type ClientTaker,
  type Count,
  type Grant,
  type Holdings,
  leads,
  type Offer,
  proxyFor,
  type Remaining,
  type Settlement,
  type Stage,
  type TransferService,
} from './protocol.js';
import { Reservations } from './reservations.js';

/** An old process that has clients reports this often even if nothing has changed, to hear whether its servers are wanted. */
const REPORT_INTERVAL_MS = 200;

/** One worker's part in restarts, in the old process or in the new. */
export class Transfers implements TransferService {
  private stage: Stage = 'alone';
  private readonly leader: ClientTaker<number>;
  private readonly arrivals: Arrivals;
  private readonly departures: Departures;
  private permits: Permits | undefined;
  private reportAtMs = 0;
  private reportedClients = 0;
  /** By process, and then by its worker. */
  private readonly reservations = new Map<number, Reservations[]>();
  private readonly dismissals = new Map<number | undefined, Drain>();

  constructor(
    private readonly runtime: Runtime,
    private readonly pools: Pools,
    private readonly logins: LoginHandler,
    participant: Participant,
    supervisor: SupervisorService,
  ) {
    const { registry } = logins;
    this.leader = proxyFor((method, args) => supervisor.askLeader(method, args));
    this.arrivals = new Arrivals(runtime, pools, registry, (text, operator) =>
      supervisor.command(text, operator),
    );
    this.departures = new Departures(
      runtime,
      registry,
      this.leader,
      (count) => supervisor.socketPairs(count),
      () => participant.busy,
    );
  }

  setStage(stage: Stage): void {
    const { runtime, pools, leader } = this;
    if (stage === this.stage) return;
    const following = stage !== 'waiting' && !leads(stage);
    const { worker } = runtime.counterTable;
    this.stage = stage;
    // All that is known of the other processes' commits is that they were before now.
    for (const { catalog } of pools.primaries()) catalog.countCommit();
    runtime.overlapping = stage !== 'alone';
    this.permits = following
      ? (this.permits ??
        new Permits(
          pools.sharedLimits,
          () => this.count(),
          // A server that has gone is reported, so the next idle one goes at once and not at the next tick.
          (holdings) => leader.reserve(worker, holdings).finally(() => pools.onWake()),
        ))
      : undefined;
    pools.sharedLimits.allowance = this.permits;
    this.logins.askLeader = following ? (database, user) => this.askForPlace(database, user) : undefined;
    if (stage === 'replaced') for (const holder of this.reservations.keys()) this.release(holder);
    this.departures.setActive(stage === 'leaving' || stage === 'replaced');
    if (leads(stage)) this.departures.close();
    this.tick(runtime.now());
  }

  tick(nowMs: number): void {
    const { permits, departures } = this;
    for (const drain of this.dismissals.values()) drain.tick(nowMs);
    if (permits === undefined) return;
    departures.tick();
    if (this.stage !== 'yielding') permits.stillNeeded = departures.stillNeeded;
    const { clients } = this.logins.registry;
    if (
      clients === this.reportedClients &&
      (nowMs < this.reportAtMs || (clients === 0 && !permits.outstanding))
    )
      return;
    [this.reportAtMs, this.reportedClients] = [nowMs + REPORT_INTERVAL_MS, clients];
    void permits.reportAll();
  }

  close(): void {
    this.departures.close();
  }

  async reserve(holder: number, worker: number, holdings: Holdings): Promise<readonly Grant[]> {
    if (this.stage === 'replaced') return [];
    return this.reservationsOf(holder, worker).update(holdings, leads(this.stage));
  }

  async reserveClient(
    holder: number,
    worker: number,
    database: string,
    user: string,
  ): Promise<string | undefined> {
    return this.reservationsOf(holder, worker).addClient(database, user);
  }

  async releaseClient(holder: number, worker: number, database: string, user: string): Promise<void> {
    this.reservationsOf(holder, worker).removeClient(database, user);
  }

  offer(holder: number, offer: Offer, descriptor: number): Promise<Answer> {
    return this.arrivals.offer(holder, offer, descriptor);
  }

  async settle(holder: number, pid: number, settlement?: Settlement): Promise<void> {
    this.arrivals.settle(holder, pid, settlement);
  }

  async forget(holder: number): Promise<void> {
    this.arrivals.forget(holder);
    this.dismissals.delete(holder);
    this.release(holder);
  }

  async dismiss(relayedBy?: number): Promise<void> {
    const entries = [...this.logins.registry].filter(
      (entry) => relayedBy === undefined || entry.relayedBy === relayedBy,
    );
    this.dismissals.set(relayedBy, new Drain(entries, this.runtime.now(), Number.MIN_VALUE));
  }

  prepareToLeave(): Promise<void> {
    return this.departures.prepare();
  }

  async reportHoldings(): Promise<void> {
    await this.permits?.reportAll();
  }

  async remaining(): Promise<Remaining> {
    const { movable, moves, relays } = this.departures;
    const { registry, handshakes } = this.logins;
    const listening = this.pools.primaries().flatMap(({ listenConnections }) => listenConnections.sets);
    const servers = listening.reduce((sum, { size }) => sum + size, 0);
    // No drain closes a console, and after a crash the service manager is waiting for this process to end.
    const admitted = this.dismissals.has(undefined) ? registry.clients : registry.size;
    return {
      connections: admitted + handshakes.size + moves + servers,
      movable: movable + moves,
      relays,
    };
  }

  async lastingCounters(): Promise<LastingCounters> {
    return this.runtime.counterTable.lasting();
  }

  private count(): Count[] {
    const { offered } = this.departures;
    const clients = countClients(
      [...this.logins.registry].filter((entry) => !entry.toConsole && !offered.has(entry)),
    );
    return [
      ...clients.flatMap(({ database, user, count }) =>
        clientCaps(this.runtime.config, database, user).map(([name]): Count => [name, count]),
      ),
      ...this.pools.all().flatMap(({ groups }) => groups.heldByCap()),
    ];
  }

  private async askForPlace(database: string, user: string): Promise<void> {
    const phrase = await this.leader
      .reserveClient(this.runtime.counterTable.worker, database, user)
      .catch(() => {});
    if (phrase) throw new Refusal(SqlState.TooManyConnections, phrase);
  }

  private reservationsOf(holder: number, worker: number): Reservations {
    const all = this.reservations.get(holder) ?? [];
    this.reservations.set(holder, all);
    all[worker] ??= new Reservations(this.runtime, this.pools.sharedLimits);
    return all[worker];
  }

  private release(holder: number): void {
    for (const reservations of this.reservations.get(holder) ?? []) reservations?.close();
    this.reservations.delete(holder);
  }
}
