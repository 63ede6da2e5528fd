/**
 * What a pool knows of logging in: the generation that a login would give now, and whether that is in doubt.
 *
 * A check on an open server tells cheaply that nothing has changed. If something has, only a server that logs in
 * afterwards ends the doubt, so PostgreSQL itself says who may log in and with what. Where that server turns out to be of
 * the same generation, as after a new password, the others are as good as before.
 */

import { formatAddress } from '../../config/config.js';
import { readStartingState } from '../../server/baseline.js';
import type { Server } from '../../server/server.js';
import { type Generation, interchangeable } from '../../session/generation.js';
import type { LoginReading } from '../../session/login-query.js';
import { Settings } from '../../session/settings.js';
import { Effect, type Effects } from '../../sql/analysis.js';
import type { SharedCounters } from '../../stats/shared-counters.js';
import { SqlState } from '../../wire/error-response.js';
import type { PoolCore } from '../pool-core.js';
import { LoginReader } from './login-reader.js';

/** How old the last check may be when a client connects. */
const CHECK_INTERVAL_MS = 1_000;
/** Beyond this many addresses, what was read on each is forgotten. */
const MAX_HOSTS = 256;

const NEVER = Number.NEGATIVE_INFINITY;

/** Of the counters that all pools share: how many commits may have changed logins, and how many were other DDL. */
const Shared = { Logins: 0, Ddl: 1 } as const;

/** What must have begun, at these times or later, before a client is let in. */
export interface Arrival {
  readonly checkSinceMs: number;
  readonly loginSinceMs: number;
}

export class Logins {
  /** That of the newest server. */
  current: Generation | undefined;
  /** Whether login triggers are thought to run. */
  triggers = false;
  /** Whether a connection limit of 0 was seen last. */
  closed = false;
  /** When the latest check began. A login is one too. */
  checkedAtMs = NEVER;
  /** When the latest login began that has succeeded. */
  private provenAtMs = NEVER;
  /** When a change was last found, and when each kind of commit was last heard of. */
  private changedAtMs = NEVER;
  /** What `changedAtMs` was when the current generation began. */
  private currentSinceMs = NEVER;
  private changesFound = 0;
  private readonly heardAtMs = [NEVER, NEVER];
  private readonly heard: number[];
  /** Whether the current generation's reset values are from a server whose start-up packet hid none. */
  private complete = false;
  private readonly hosts = new Map<string, { stamp: string; loadedAt?: string }>();
  private readonly readings = new WeakMap<Server, LoginReading>();
  /** As they were when each server logged in. */
  private readonly grants = new WeakMap<Server, string>();
  private readonly reader: LoginReader;
  private readonly counters: SharedCounters;

  constructor(private readonly pool: PoolCore) {
    // One cluster can go by many addresses, so every pool hears of every commit.
    this.counters = pool.runtime.counterTable.open(['logins']);
    this.heard = [Shared.Logins, Shared.Ddl].map((cell) => Atomics.load(this.counters.shared, cell));
    this.reader = new LoginReader(pool.spec.destination.user);
  }

  /** It grows whenever something is heard of that could change who may log in. */
  get changes(): number {
    return this.changesFound + Atomics.load(this.counters.shared, Shared.Logins);
  }

  /** It grows with each commit of DDL, in any pool. */
  get announced(): number {
    return Atomics.load(this.counters.shared, Shared.Logins) + Atomics.load(this.counters.shared, Shared.Ddl);
  }

  get inDoubt(): boolean {
    return this.provenAtMs < Math.max(this.changedAtMs, this.heardAtMs[Shared.Logins] ?? NEVER);
  }

  /** To be called before a client hears that statements with these effects have been committed. */
  announce(effects: Effects): void {
    Atomics.add(this.counters.shared, effects & Effect.Logins ? Shared.Logins : Shared.Ddl, 1);
  }

  /** For a client that connects now. */
  arrive(): Arrival {
    const nowMs = this.pool.runtime.now();
    for (const cell of [Shared.Logins, Shared.Ddl]) {
      const count = Atomics.load(this.counters.shared, cell);
      if (count !== this.heard[cell]) [this.heard[cell], this.heardAtMs[cell]] = [count, nowMs];
    }
    const [loginSinceMs = NEVER, ddlAtMs = NEVER] = this.heardAtMs;
    return { checkSinceMs: Math.max(nowMs - CHECK_INTERVAL_MS, ddlAtMs), loginSinceMs };
  }

  /** Whether a check could not let it in. */
  needsLogin({ loginSinceMs }: Arrival): boolean {
    return this.triggers || this.provenAtMs < Math.max(this.changedAtMs, loginSinceMs);
  }

  /** Whether the current generation is that of a client which arrived then. */
  isCurrentFor(arrival: Arrival): boolean {
    return (
      this.current !== undefined && !this.needsLogin(arrival) && this.checkedAtMs >= arrival.checkSinceMs
    );
  }

  /** Whether this server's login, triggers and all, can stand for that client's. */
  standsFor({ generation, loginResult }: Server, { checkSinceMs, loginSinceMs }: Arrival): boolean {
    const recent = loginResult.startedAtMs >= Math.max(checkSinceMs, loginSinceMs, this.changedAtMs);
    return recent && !this.isOutdated(generation);
  }

  /** Whether no server of this generation can be opened any more. */
  isOutdated(generation: Generation | undefined): boolean {
    const { current } = this;
    return generation !== undefined && current !== undefined && !interchangeable(generation, current);
  }

  doubt(): void {
    this.changedAtMs = this.pool.runtime.now();
  }

  /** Another worker has found the generation of a client that arrived here, by a check that began at `checkedAtMs`. */
  adopt(generation: Generation, checkedAtMs: number, { checkSinceMs, loginSinceMs }: Arrival): void {
    // It may have yet to find what was found here.
    if (this.provenAtMs < this.changedAtMs) return;
    if (this.current?.key !== generation.key) {
      if (this.pool.servers.size > 0) {
        this.doubt();
        return;
      }
      [this.current, this.complete] = [generation, false];
    }
    this.checkedAtMs = Math.max(this.checkedAtMs, checkedAtMs, checkSinceMs);
    this.provenAtMs = Math.max(this.provenAtMs, loginSinceMs);
  }

  /** `done` is not called for a server that is lost. */
  check(server: Server, done: () => void): void {
    const startedAtMs = this.pool.runtime.now();
    this.reader.read(server, false, (reading) => {
      if (server.failure !== undefined) return;
      // A reload may have changed pg_hba.conf, or what clients are greeted with.
      if (reading.loadedAt !== this.readings.get(server)?.loadedAt) this.onChanged();
      this.note(server, reading, startedAtMs);
      done();
    });
  }

  /** Finds a new server's generation and starting state, or closes it. */
  identify(server: Server, done: () => void): void {
    this.reader.read(server, true, (reading, error) => {
      if (server.failure !== undefined) return;
      if (error !== undefined && error.code !== SqlState.InsufficientPrivilege && this.current?.role)
        return server.close(
          'error',
          `could not read its role and defaults: ${error.message}`,
          error.asFatal(),
        );
      this.readings.set(server, reading);
      this.grants.set(server, reading.grants);
      const generation = this.generationOf(server, reading);
      const next = (): void => {
        server.generation = generation;
        if (server.failure !== undefined) return;
        if (reading.triggers === false) done();
        else readStartingState(server, reading.triggers === true, done);
      };
      const known = generation === this.current && (this.complete || server.login.size > 0) && !this.inDoubt;
      if (known || this.pool.spec.standby) return next();
      this.reader.readResetValues(server, (values) => {
        // The start-up packet hides the reset values that other sessions have, and pg_settings does not always say so.
        const hidden = [...(generation.defaults ?? [])].filter(([name]) => server.login.has(name));
        const options = server.login.get('options')?.toLowerCase().replaceAll('-', '_') ?? '';
        const shown = values.filter(([name]) => !server.login.has(name) && !options.includes(name));
        generation.resetValues = Settings.of([...hidden, ...generation.resetValues, ...shown]);
        this.complete = server.login.size === 0;
        next();
      });
    });
  }

  /** Takes note of a server that is ready, and returns whether it may be used. */
  onOpened(server: Server): boolean {
    const { generation, loginResult } = server;
    const reading = this.readings.get(server) as LoginReading;
    const host = this.note(server, reading, loginResult.startedAtMs);
    if (loginResult.startedAtMs < (this.isOutdated(generation) ? this.changedAtMs : this.currentSinceMs)) {
      // It has told of a change, but may have logged in just before it.
      server.close('stale', 'it logged in while its role or defaults were changing');
      return false;
    }

    const doubted = this.inDoubt;
    const reloaded = host.loadedAt !== undefined && host.loadedAt !== reading.loadedAt;
    if (doubted || reloaded || this.isOutdated(generation)) this.outdateGreetings(server);
    for (const other of doubted ? [...this.pool.servers.open] : []) {
      // Nothing can show that it still has the right defaults, or that a login may still ask for what its packet did.
      const unproven =
        reading.defaults === undefined || (other.login.size > 0 && this.grants.get(other) !== reading.grants);
      if (other === server || !unproven) continue;
      other.stale = true;
      if (this.pool.idle.has(other)) other.close('stale', 'what it logged in with may have changed');
    }
    host.loadedAt = reading.loadedAt;
    if (this.current?.key !== generation?.key || this.current?.cluster !== generation?.cluster)
      [this.current, this.currentSinceMs] = [generation, this.changedAtMs];
    this.triggers = server.starting !== undefined;
    this.provenAtMs = Math.max(this.provenAtMs, loginResult.startedAtMs);
    return true;
  }

  dispose(): void {
    this.counters.close();
  }

  private onChanged(): void {
    this.changesFound++;
    this.doubt();
  }

  private note(server: Server, reading: LoginReading, startedAtMs: number): { loadedAt?: string } {
    const { route } = server.loginResult;
    const address = `${formatAddress(route)} ${route.ip}`;
    if (this.hosts.size >= MAX_HOSTS && !this.hosts.has(address)) this.hosts.clear();
    const host = this.hosts.get(address) ?? { stamp: reading.stamp };
    if (host.stamp !== reading.stamp) this.onChanged();
    host.stamp = reading.stamp;
    this.hosts.set(address, host);
    this.readings.set(server, reading);
    this.closed = reading.closed;
    this.checkedAtMs = Math.max(this.checkedAtMs, startedAtMs);
    return host;
  }

  private generationOf({ loginResult }: Server, reading: LoginReading): Generation {
    const { role, superuser, defaults } = reading;
    const key = [role, superuser, defaults?.key].join('\0');
    const cluster = reading.cluster || (this.pool.spec.destination.hosts ? loginResult.route.host : '');
    if (this.current?.key === key && this.current.cluster === cluster) return this.current;
    return { key, cluster, role, defaults, resetValues: Settings.NONE };
  }

  /** An idle server reports a reload only when it is next spoken to, so the others get their settings again before they greet. */
  private outdateGreetings(newest: Server): void {
    this.pool.parameterStatuses.outdate();
    for (const server of this.pool.servers.open) server.hiddenSettings ||= server !== newest;
  }
}
