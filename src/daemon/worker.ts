import type { Socket } from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { ClientInfo, ServerInfo, Standing, Usage } from '../admin/controls.js';
import { Arrangements } from '../pool/backends/arrangements.js';
import type { Plan, Preparation } from '../pool/backends/plan.js';
import { Signallers } from '../pool/backends/signallers.js';
import type { Host, Log } from '../pool/host.js';
import type { Pool } from '../pool/pool.js';
import { stateOf } from '../pool/pool-status.js';
import { Pools } from '../pool/pools.js';
import { readRouters } from '../routing/read-router.js';
import { loadParser } from '../sql/shapes.js';
import { Accounts } from '../stats/accounts.js';
import { Statistics } from '../stats/statistics.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import { coordinatorOf, registerOf } from './coordination.js';
import { Doorway } from './doorway.js';
import { countClients, listClients, listPinned, listServers } from './inventory.js';
import { NameCache } from './name-cache.js';
import { Reception } from './reception.js';
import type {
  Appointment,
  Census,
  Newcomer,
  Orders,
  SupervisorService,
  WorkerReport,
  WorkerService,
} from './services.js';
import { SocketChannel } from './socket-channel.js';
import { systemHost } from './system-host.js';
import type { SentWord } from './word.js';

/** One timer serves every timeout, so each may be late by this much. */
const TICK_MS = 50;
/** Going through every client is dearer, and is done only this often. */
const TICKS_PER_ROUND = 5;

const ending = (message: string): ErrorResponse => ErrorResponse.of('FATAL', SqlState.AdminShutdown, message);

/** Clients are looked at this often while none is known to have a timeout running. */
const TEND_INTERVAL_MS = 1_000;

/** Serves some of the clients, with pools and servers of its own. It has a thread to itself unless it is the only one. */
export class PoolWorker implements WorkerService {
  private tendAtMs = 0;
  private readonly host: Host;
  private readonly names: NameCache = new NameCache(() => this.host.config);
  private readonly pools: Pools;
  private readonly reception: Reception;
  private readonly arrangements: Arrangements;
  private readonly signallers = new Signallers();
  private readonly doorway: Doorway;
  private readonly timer: NodeJS.Timeout;
  private readonly log: Log;
  private orders: Orders;
  private ticks = 0;

  private constructor(
    { worker, orders, accounts, statistics }: Appointment,
    log: Log,
    supervisor: SupervisorService,
  ) {
    this.orders = orders;
    this.log = {
      debug: (fields, message) => this.orders.debug && log.debug(fields, message),
      info: (fields, message) => log.info(fields, message),
      warn: (fields, message) => log.warn(fields, message),
      error: (fields, message) => log.error(fields, message),
    };
    this.host = systemHost(
      {
        config: orders.config,
        log: this.log,
        accounts: new Accounts(accounts, worker),
        statistics: new Statistics(statistics, worker),
        coordinator: coordinatorOf(supervisor, worker),
        nudge: () => {
          this.host.defer(() => this.pools.onNudge());
          supervisor.nudge(worker);
        },
      },
      this.names,
    );
    this.pools = new Pools(this.host, readRouters());
    this.doorway = new Doorway(this.host);
    const standing = (): Standing => this.orders.standing;
    this.reception = new Reception(this.host, this.pools, supervisor, standing, (count) =>
      this.doorway.count(count),
    );
    this.arrangements = new Arrangements(this.host, this.pools, registerOf(this.reception.guests));
    this.timer = setInterval(() => this.tick(), TICK_MS);
  }

  static async start(appointment: Appointment, log: Log, supervisor: SupervisorService): Promise<PoolWorker> {
    await loadParser();
    const worker = new PoolWorker(appointment, log, supervisor);
    await worker.obey(appointment.orders);
    return worker;
  }

  readonly receive = (socket: Socket): void => {
    void this.reception.receive(SocketChannel.adopt(socket));
  };

  listen(descriptors: readonly number[]): Promise<void> {
    return this.doorway.open(descriptors, this.receive);
  }

  async obey(orders: Orders): Promise<void> {
    const { config, standing } = orders;
    const { allPaused, paused, shutdown } = standing;
    const sameTls = isDeepStrictEqual(config.serverTls, this.host.config.serverTls);
    this.orders = orders;
    this.host.config = config;
    if (shutdown !== undefined) this.doorway.closeTcp();
    if (!sameTls) for (const pool of this.pools.all()) pool.reconnect();
    this.pools.review(
      (database) => allPaused || paused.includes(database) || shutdown === 'wait for servers',
    );
    this.tendClients();
  }

  async report(): Promise<WorkerReport> {
    return this.reportNow();
  }

  reportNow(): WorkerReport {
    return {
      pools: this.pools.primaries().map(stateOf),
      pinned: listPinned(this.host, this.reception.guests),
    };
  }

  async clients(): Promise<ClientInfo[]> {
    return listClients(this.host, this.reception.guests);
  }

  async servers(): Promise<ServerInfo[]> {
    return this.pools.all().flatMap(listServers);
  }

  async usage(): Promise<Usage> {
    const { guests, handshakes, peers } = this.reception;
    return {
      clients: countClients(guests),
      loggingIn: handshakes.size,
      cancelsToPeers: peers.usage(),
      dnsHosts: this.names.list(),
    };
  }

  async census(database?: string): Promise<Census> {
    const sets = this.pools.all(database).map(({ servers }) => servers);
    const stale = sets.flatMap(({ opening, open }) => [
      ...[...opening].filter((member) => member.stale),
      ...[...open].filter((server) => server.closeNeeded),
    ]);
    const { guests } = this.reception;
    // A server is freed before the end of its reply has left, which a shutdown would cut off.
    const leaving = this.orders.standing.shutdown === 'wait for servers' ? [...guests] : [];
    const unsent = leaving.filter(({ guest, toConsole }) => !toConsole && guest.channel.sending).length;
    return {
      clients: guests.clients,
      servers: sets.reduce((sum, { size }) => sum + size, unsent),
      closeNeeded: stale.length,
    };
  }

  async reconnect(database?: string): Promise<void> {
    for (const pool of this.pools.all(database)) {
      pool.reconnect();
      pool.hubs.dropAll('RECONNECT');
    }
  }

  async kill(database?: string): Promise<void> {
    const error = ending('database killed');
    this.reception.guests.close(
      (entry) => !entry.toConsole && entry.database === (database ?? entry.database),
      error,
    );
    for (const { servers } of this.pools.all(database))
      for (const server of [...servers.open]) server.close(error.message);
  }

  async killClient(id: number): Promise<boolean> {
    const { guests } = this.reception;
    const { size } = guests;
    guests.close((entry) => entry.id === id, ending('admin forced disconnect'));
    return guests.size < size;
  }

  cancel(key: Uint8Array): Promise<void> {
    return new Promise((resolve) => this.reception.cancel(Buffer.from(key), resolve));
  }

  wordOn(newcomer: Newcomer): Promise<SentWord | undefined> {
    return this.reception.wordOn(newcomer);
  }

  prepare(worker: number, id: number, plan: Plan): Promise<Preparation> {
    return this.arrangements.prepare(worker, id, plan);
  }

  conclude(id: number, succeeded: boolean): Promise<void> {
    return this.arrangements.conclude(id, succeeded);
  }

  async onSweep(): Promise<void> {
    this.arrangements.onSweep();
  }

  async abandon(worker: number): Promise<void> {
    this.arrangements.abandon(worker);
  }

  nudge(): void {
    this.doorway.review();
    this.pools.onNudge();
  }

  async close(): Promise<void> {
    const reason = 'the pooler is shutting down';
    this.doorway.close();
    this.reception.closeAll(reason);
    this.arrangements.close();
    this.pools.closeAll(reason);
    while (!this.pools.empty) await delay(1);
    clearInterval(this.timer);
  }

  private tick(): void {
    const nowMs = this.host.now();
    try {
      this.doorway.tick();
      this.names.tick();
      this.reception.tick(nowMs);
      this.arrangements.tick(nowMs);
      this.pools.tick(nowMs);
      this.signallers.tick(this.pools.primaries(), nowMs);
      if (++this.ticks % TICKS_PER_ROUND === 0) this.tendClients();
    } catch (error) {
      this.log.error({ err: error }, 'internal error');
    }
  }

  private tendClients(): void {
    const { config, standing } = this.orders;
    const { guests } = this.reception;
    if (standing.shutdown === 'wait for servers')
      guests.close(({ guest }) => guest.activity().state === 'waiting', ending('server shutting down'));
    const timed = [config, ...config.users.values()].some(({ clientIdleTimeoutMs }) => clientIdleTimeoutMs);
    const nowMs = this.host.now();
    const urgent = (pool: Pool): boolean => pool.clients > 0 && (pool.retired || pool.timesIdleSessions);
    if (!timed && nowMs < this.tendAtMs && !this.pools.primaries().some(urgent)) return;
    this.tendAtMs = nowMs + TEND_INTERVAL_MS;
    for (const { guest } of [...guests]) guest.tend?.(nowMs);
  }
}
