import { Client } from '../frontend/client.js';
import type { ClientConnection } from '../frontend/client-connection.js';
import { ReplicationProxy } from '../frontend/replication-proxy.js';
import type { Plan, Preparation } from '../io/coordinator.js';
import type { Runtime } from '../io/runtime.js';
import type { Pools } from '../pool/pools.js';
import { ErrorResponse } from '../wire/error-response.js';
import { ExclusiveDatabase, type WorkerState } from './exclusive-database.js';
import { Placeholder } from './placeholder.js';
import { type OpenPlaceholder, Signal, type Target } from './signal.js';

/** For each worker. They are beside every cap on servers. */
const MAX_PLACEHOLDERS = 64;
const POLL_MS = 2;

/** A worker's connections that have logged in. */
interface Registry extends Iterable<{ readonly connection: ClientConnection }> {
  /** By the process id of its greeting. */
  withPid(pid: number): ClientConnection | undefined;
}

/** What has been done for one plan, and must be undone when its statement is over. */
interface Operation {
  /** The worker of the client whose statement it is for. */
  readonly worker: number;
  readonly signals: Signal[];
  readonly databases: readonly ExclusiveDatabase[];
  readonly placeholders: Placeholder[];
  ending: boolean;
}

/** One worker's part in the statements that act on other sessions, on whichever worker. See io/coordinator.ts. */
export class Participant implements WorkerState {
  readonly terminations: WorkerState['terminations'] = new WeakMap();
  private readonly byId = new Map<number, Operation>();

  constructor(
    private readonly runtime: Runtime,
    readonly pools: Pools,
    private readonly registry: Registry,
  ) {}

  /** Whether a statement that acts on other sessions is under way. */
  get busy(): boolean {
    return this.byId.size > 0;
  }

  targets(): Target[] {
    return Array.from(this.registry, ({ connection }) => connection).filter(isTarget);
  }

  onTerminateAll(mention: string): void {
    const termination = { atMs: this.runtime.now(), id: this.runtime.nextId() };
    for (const pool of this.pools.primaries())
      if (mention.includes(pool.spec.destination.database)) this.terminations.set(pool, termination);
  }

  async prepare(worker: number, id: number, plan: Plan): Promise<Preparation> {
    const databases = plan.databases.map((change) => new ExclusiveDatabase(this, change, plan.clientId));
    const operation: Operation = { worker, signals: [], databases, placeholders: [], ending: false };
    const open: OpenPlaceholder = (...given) => {
      if (this.placeholders().length >= MAX_PLACEHOLDERS) return undefined;
      const placeholder = new Placeholder(...given);
      operation.placeholders.push(placeholder);
      return placeholder;
    };
    this.byId.set(id, operation);
    await Promise.all(databases.map((database) => database.begin(open)));
    while (databases.some(({ closing }) => closing))
      await new Promise<void>((resolve) => this.runtime.schedule(POLL_MS, resolve));

    const pids: [number, number][] = [];
    let failure: Preparation['failure'];
    const begin = async (pid: number): Promise<void> => {
      const greeted = this.registry.withPid(pid);
      const target = isTarget(greeted)
        ? greeted
        : this.targets().findLast(({ toldPids }) => toldPids?.has(pid));
      if (target === undefined) return;
      const signal = new Signal(target, plan);
      operation.signals.push(signal);
      const real = await signal.begin(open);
      if (real instanceof ErrorResponse) {
        const message = `the pooler could not open a server connection to signal process ${pid}: ${real.message}`;
        failure = { code: real.code, message };
      } else if (real !== undefined) pids.push([pid, real]);
    };
    await Promise.all(plan.pids.map(begin));
    return { pids, failure };
  }

  async conclude(id: number, succeeded: boolean): Promise<void> {
    const operation = this.byId.get(id);
    if (operation === undefined || operation.ending) return;
    operation.ending = true;
    const { signals, databases } = operation;
    await Promise.all([...signals, ...databases].map((part) => part.end(succeeded)));
    this.byId.delete(id);
  }

  /** That worker has died. What its statements did is not known. */
  abandon(worker: number): void {
    for (const [id, operation] of this.byId) if (operation.worker === worker) void this.conclude(id, true);
  }

  tick(nowMs: number): void {
    for (const { placeholders, databases, ending } of this.byId.values()) {
      for (const placeholder of placeholders) placeholder.tick(nowMs);
      for (const database of ending ? [] : databases) database.review();
    }
  }

  close(): void {
    for (const placeholder of this.placeholders()) placeholder.close();
  }

  private placeholders(): Placeholder[] {
    return [...this.byId.values()].flatMap(({ placeholders }) => placeholders);
  }
}

/** A console is no session of a server's, and the old process still answers for a client that is arriving. */
function isTarget(connection: ClientConnection | undefined): connection is Client | ReplicationProxy {
  return (
    (connection instanceof Client && connection.transit !== 'arriving') ||
    connection instanceof ReplicationProxy
  );
}
