/**
 * The settings that one pool's sessions start with on one host, read again whenever they may have changed.
 *
 * That takes a connection of its own, for a moment. A pooled server has its clients' start-up parameters in place of
 * some, and the monitor has those of another role.
 */

import type { Pool } from '../../pool/pool.js';
import type { Server } from '../../server/server.js';
import { ServerSet, type ServerSetListener } from '../../server/server-set.js';
import { Settings } from '../../session/settings.js';
import type { ErrorResponse } from '../../wire/error-response.js';
import { askSettings, type HostSettings } from './host-settings.js';
import type { Monitor } from './monitor.js';

/** The settings that are compared because a read has asked for them. Beyond this, the least recent make room. */
const MAX_NAMED_SETTINGS = 256;
/** The least time from one reading to the next, and after one that failed or while names compete for room. */
const INTERVAL_MS = 5;
const RETRY_MS = 1_000;
const TIMEOUT_MS = 5_000;
const PARAMETERS = Settings.of([['application_name', 'pgtether monitor']]);

export class HostDefaults implements ServerSetListener {
  readonly servers: ServerSet;
  private settings: HostSettings | undefined;
  /** The monitor's count when they were asked for. */
  private reconfigurations = -1;
  /** In the order of their last use. */
  private readonly names = new Set<string>();
  private failed = false;
  private dueAtMs = 0;
  private reading: { readonly sinceMs: number; readonly reconfigurations: number } | undefined;

  constructor(
    private readonly pool: Pool,
    private readonly monitor: Monitor,
    private readonly onNews: () => void,
  ) {
    const destination = { ...pool.spec.destination, address: monitor.address, connectQuery: undefined };
    this.servers = new ServerSet(pool.runtime, destination, this, { sessionFacts: 'probe' });
  }

  /** The settings as they are now, with these among them. Those of a host that is down are the last that it had. */
  get(names: readonly string[], nowMs: number): HostSettings | 'awaited' | 'unknown' {
    const { settings, monitor } = this;
    if (names.length > MAX_NAMED_SETTINGS) return 'unknown';
    const current = settings !== undefined && this.reconfigurations === monitor.reconfigurations;
    for (const name of names) this.use(name);
    if (current && names.every((name) => settings.named.has(name))) return settings;
    if (current && settings.named.size === MAX_NAMED_SETTINGS && nowMs < this.dueAtMs + RETRY_MS)
      return 'unknown';
    if (monitor.status === undefined) return monitor.heard ? 'unknown' : 'awaited';
    if (this.reading === undefined && nowMs >= this.dueAtMs) this.read(nowMs);
    return this.failed ? 'unknown' : 'awaited';
  }

  /** Has these read again, unless they have been. */
  outdate(settings: HostSettings): void {
    if (this.settings === settings) this.settings = undefined;
  }

  tick(nowMs: number): void {
    this.servers.tick(nowMs);
    if (this.reading && nowMs - this.reading.sinceMs > TIMEOUT_MS) this.servers.dropAll('it does not answer');
  }

  vet(_server: Server, accept: () => void): void {
    accept();
  }

  onServerReady(server: Server): void {
    askSettings(server, [...this.names], (outcome) => {
      server.close('unneeded', 'its settings have been read');
      this.finish(outcome);
    });
  }

  onServerRefused(_login: Settings, error: ErrorResponse): void {
    this.finish(error.message);
  }

  onServerGone(): void {}

  private use(name: string): void {
    const { names } = this;
    names.delete(name);
    names.add(name);
    if (names.size > MAX_NAMED_SETTINGS) names.delete(names.values().next().value as string);
  }

  private read(nowMs: number): void {
    this.dueAtMs = nowMs + INTERVAL_MS;
    this.reading = { sinceMs: nowMs, reconfigurations: this.monitor.reconfigurations };
    this.servers.credentials = this.pool.servers.credentials;
    this.servers.add(PARAMETERS);
  }

  private finish(outcome: HostSettings | string): void {
    const { reading, pool } = this;
    if (reading === undefined) return;
    this.reading = undefined;
    if (typeof outcome !== 'string') {
      [this.settings, this.reconfigurations] = [outcome, reading.reconfigurations];
    } else {
      const fields = { ...this.servers.logFields(), database: pool.spec.database, cause: outcome };
      if (!this.failed && !pool.router.closed)
        pool.runtime.log.warn(fields, "could not read a host's settings, to compare them");
      this.dueAtMs = pool.runtime.now() + RETRY_MS;
    }
    this.failed = typeof outcome === 'string';
    this.onNews();
  }
}
