import type { Runtime } from '../../io/runtime.js';
import type { SharedCounters } from '../../stats/shared-counters.js';
import type { Listener, Reception } from './transport.js';
import { transportOf } from './transports.js';

/** Of each worker's own. */
const Cell = { Connections: 0, Heartbeat: 1 } as const;

/** A worker whose heartbeat has stood still for this many of our ticks is not waited for. */
const MAX_SILENT_TICKS = 4;
/** A worker may have this fraction more connections than the one with the fewest. */
const LEEWAY = 1 / 8;

/**
 * One worker's way in to the listening sockets that all share. The kernel gives a connection to whichever thread asks
 * first, which is often the same one. So a worker that is ahead stands back.
 */
export class Acceptor {
  private readonly counters: SharedCounters;
  private readonly listeners = new Set<Listener>();
  private readonly others: { readonly worker: number; heartbeat: number; silentTicks: number }[];
  private accepting = true;
  private enabled = true;

  constructor(private readonly runtime: Runtime) {
    const { counterTable } = runtime;
    this.counters = counterTable.open(['acceptor']);
    this.others = Array.from({ length: counterTable.workers }, (_, worker) => ({
      worker,
      heartbeat: 0,
      silentTicks: 0,
    }));
    this.others.splice(counterTable.worker, 1);
  }

  async open(descriptors: readonly number[], reception: Reception): Promise<void> {
    if (descriptors.length === 0) return;
    for (const listener of await transportOf(this.runtime.config).share(descriptors, reception)) {
      this.listeners.add(listener);
      listener.setAccepting(this.accepting && this.enabled);
    }
  }

  /** Meanwhile connections are left to another process that has the same sockets. */
  setEnabled(enabled: boolean): void {
    if (enabled === this.enabled) return;
    this.enabled = enabled;
    for (const listener of this.listeners) listener.setAccepting(this.accepting && enabled);
  }

  /** To be called whenever the number changes. */
  count(connections: number): void {
    Atomics.store(this.counters.own, Cell.Connections, connections);
    this.review();
  }

  review(): void {
    const { counters } = this;
    const own = counters.of(counters.worker, Cell.Connections);
    const accepting = this.others.every(
      ({ worker, silentTicks }) =>
        silentTicks > MAX_SILENT_TICKS || own <= (1 + LEEWAY) * counters.of(worker, Cell.Connections),
    );
    if (accepting === this.accepting) return;
    this.accepting = accepting;
    for (const listener of this.listeners) listener.setAccepting(accepting && this.enabled);
    // The one with the fewest may be standing back still.
    if (!accepting) this.runtime.wakeWorkers();
  }

  tick(): void {
    Atomics.add(this.counters.own, Cell.Heartbeat, 1);
    for (const other of this.others) {
      const heartbeat = this.counters.of(other.worker, Cell.Heartbeat);
      other.silentTicks = heartbeat === other.heartbeat ? other.silentTicks + 1 : 0;
      other.heartbeat = heartbeat;
    }
    this.review();
  }

  /** The Unix socket stays, for the console and for cancel requests. */
  closeTcp(): void {
    for (const listener of this.listeners)
      if (listener.port !== undefined && this.listeners.delete(listener)) listener.close();
  }

  close(): void {
    for (const listener of this.listeners) listener.close();
    this.listeners.clear();
  }
}
