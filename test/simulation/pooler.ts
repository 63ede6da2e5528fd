/** What daemon/ is to the real pools: it gives them a host, ticks, clients and new configurations. */

import type { Config } from '../../src/config/config.js';
import { Client } from '../../src/frontend/client.js';
import type { Route } from '../../src/io/channel.js';
import type { Log } from '../../src/io/log.js';
import { OutageLog } from '../../src/io/outage-log.js';
import type { Runtime } from '../../src/io/runtime.js';
import { beginTurn, endTurn } from '../../src/io/send-buffer.js';
import type { Pool } from '../../src/pool/pool.js';
import { Pools } from '../../src/pool/pools.js';
import { readRouters } from '../../src/routing/read-router.js';
import { Session } from '../../src/session/session.js';
import { startupSettings } from '../../src/session/startup-settings.js';
import { PoolCell, StatementCell } from '../../src/stats/counters.js';
import { allocateDirectory } from '../../src/stats/directory.js';
import {
  allocateInvalidations,
  type SharedCounterMemory,
  SharedCounterTable,
} from '../../src/stats/shared-counters.js';
import { Statistics, type StatisticsMemory } from '../../src/stats/statistics.js';
import { allocateTable } from '../../src/stats/table.js';
import type { Socket } from './network.js';
import type { World } from './world.js';

const TICK_MS = 50;
/** The daemon's memory is megabytes, which would take longer to get than a run takes. */
const ACCOUNTS = 2_600;
const ACCOUNT_BYTES_PER_WORKER = 128;
const ROWS = 32;
export const DATABASE = 'shop';

interface Worker {
  readonly runtime: Runtime;
  readonly pools: Pools;
  readonly clients: Set<Client>;
}

export class Pooler {
  readonly statistics: StatisticsMemory;
  private readonly workers: Worker[];
  private lastId = 0;

  constructor(
    private readonly world: World,
    public config: Config,
    workers: number,
    private readonly connect: (route: Route) => Socket,
  ) {
    const counters: SharedCounterMemory = {
      directory: allocateDirectory(ACCOUNTS, 64),
      invalidations: allocateInvalidations(),
      words: new SharedArrayBuffer(ACCOUNTS * (1 + workers) * ACCOUNT_BYTES_PER_WORKER),
      workers,
    };
    this.statistics = {
      pools: allocateTable(workers, ROWS, PoolCell.End, 64),
      statements: allocateTable(workers, ROWS, StatementCell.End, 256),
    };
    this.workers = Array.from({ length: workers }, (_, worker) => {
      const runtime = this.hostOf(new SharedCounterTable(counters, worker));
      return { runtime, pools: new Pools(runtime, readRouters()), clients: new Set() };
    });
    for (const worker of this.workers) world.after(world.dice.between(0, TICK_MS), () => this.tick(worker));
  }

  get pools(): Pool[] {
    return this.workers.flatMap(({ pools }) => pools.all());
  }

  get empty(): boolean {
    return this.workers.every(({ pools }) => pools.empty);
  }

  /** Takes a client that has logged in, and returns what cancels its statement. */
  admit(
    socket: Socket,
    name: string,
    user: string,
    parameters: ReadonlyMap<string, string>,
  ): (done: () => void) => void {
    const { pools, clients } = this.world.dice.pick(this.workers);
    const pool = pools.get(DATABASE, user);
    const given = startupSettings(parameters);
    const info = {
      id: ++this.lastId,
      user,
      cancelKey: Buffer.alloc(8),
      successor: () => pools.successor(DATABASE, user, { kind: 'none' }),
      onClosed: (reason: string) => {
        this.world.note('pooler', `closes ${name}: ${reason}`);
        clients.delete(client);
      },
    };
    const client: Client = new Client(socket, info, pool, new Session(given));
    clients.add(client);
    client.start(Buffer.alloc(0));
    return (done) => (clients.has(client) ? client.cancel(done) : done());
  }

  reload(config: Config, paused = false): void {
    this.config = config;
    for (const { runtime, pools, clients } of this.workers) {
      runtime.config = config;
      pools.review(() => paused);
      for (const client of [...clients]) client.tick(this.world.nowMs);
    }
  }

  close(): void {
    for (const { pools } of this.workers) pools.closeAll('the run is over');
  }

  private tick(worker: Worker): void {
    const { world } = this;
    worker.pools.tick(world.nowMs);
    for (const client of [...worker.clients]) client.tick(world.nowMs);
    world.after(TICK_MS, () => this.tick(worker));
  }

  private hostOf(counterTable: SharedCounterTable): Runtime {
    const { world } = this;
    const deferred: (() => void)[] = [];
    const runDeferred = (): void => {
      for (const callback of deferred) {
        beginTurn();
        try {
          callback();
        } finally {
          endTurn();
        }
      }
      deferred.length = 0;
    };
    // A turn of the loop takes a while, and what arrives meanwhile is part of it.
    const defer = (callback: () => void): void => {
      if (deferred.push(callback) === 1) world.after(world.dice.span(0.005, 0.2), runDeferred);
    };
    const log = this.log();
    return {
      config: this.config,
      log,
      outages: new OutageLog(log, () => world.nowMs),
      counterTable,
      statistics: new Statistics(this.statistics, counterTable.worker),
      nextId: () => ++this.lastId,
      wakeWorkers: () => {
        for (const { runtime, pools } of this.workers) runtime.defer(() => pools.onWake());
      },
      now: () => world.nowMs,
      defer,
      hurry: () => {},
      schedule: (delayMs, callback) => world.after(delayMs, () => defer(callback)),
      connect: this.connect,
      fetchPassword: async () => undefined,
    };
  }

  private log(): Log {
    const { world } = this;
    const note = (fields: { reason?: string; cause?: string; err?: Error }, message: string): string => {
      const text = `${message}: ${fields.err?.stack ?? fields.reason ?? fields.cause ?? ''}`;
      world.note('pooler', text);
      // A fault in the handling of a server's reply is logged only as the reason for closing it.
      if (text.includes('could not follow the server')) world.fail(`the pooler logged ${text}`);
      return text;
    };
    return {
      debug: note,
      info: note,
      warn: note,
      error: (fields, message) => world.fail(`the pooler logged ${note(fields, message)}`),
    };
  }
}
