import { isDeepStrictEqual } from 'node:util';
import { type Credentials, credentialsFromSecret } from '../auth/credentials.js';
import { md5Hash } from '../auth/md5.js';
import { isSource, type ServerCredentials } from '../auth/password-source.js';
import { sameBytes } from '../auth/scram.js';
import { parseSecret } from '../auth/secret.js';
import type { DatabaseConfig } from '../config/config.js';
import { passwordSourceOf } from '../config/password-sources.js';
import type { Runtime } from '../io/runtime.js';
import { Refusal, SqlState } from '../wire/error-response.js';
import { Catalog } from './catalog.js';
import { Pool, type PoolRouter } from './pool.js';
import { entryOf, type PoolSpec, specOf } from './pool-spec.js';
import { SharedLimits } from './shared-limit.js';

/** Enough for several workers to make a pool with the most replicas at the same moment. */
const SPARE_COUNTERS = 2_500;

/** Pools at rest take turns to get a tick, so that a tick costs little however many there are. */
const RESTING_POOLS_PER_TICK = 32;

const NO_CREDENTIALS: Credentials = { kind: 'none' };

/** Every pool. One is made when a client first asks for it, and goes when it has no clients and no servers. */
export class Pools {
  readonly sharedLimits: SharedLimits;
  /** Those that have been replaced are among these too, until they are empty. */
  private readonly pools = new Set<Pool>();
  private readonly current = new Map<string, Pool>();
  /** By server and database, so that DDL through one name or user is known to all. */
  private readonly catalogs = new Map<string, Catalog>();
  private isPaused: (database: string) => boolean = () => false;
  private ticks = 0;

  constructor(
    private readonly runtime: Runtime,
    private readonly createRouter: (pool: Pool) => PoolRouter,
  ) {
    this.sharedLimits = new SharedLimits(runtime.counterTable);
  }

  get empty(): boolean {
    return [...this.pools].every(
      ({ servers, listenConnections, router }) =>
        router.connections === 0 && [servers, ...listenConnections.sets].every(({ size }) => size === 0),
    );
  }

  /** Those that clients are in. */
  primaries(): Pool[] {
    return [...this.pools];
  }

  /** With those on replicas, of one database or of all. */
  all(database?: string): Pool[] {
    return this.primaries()
      .filter(({ spec }) => database === undefined || spec.database === database)
      .flatMap((pool) => [pool, ...pool.router.standbys]);
  }

  /** Makes none. */
  find(database: string, user: string): Pool | undefined {
    return this.current.get(keyOf(database, entryOf(this.runtime.config, database)?.user ?? user));
  }

  /** `credentials` are those with which the client has just proved to be `user`. */
  get(database: string, user: string, credentials: Credentials = NO_CREDENTIALS): Pool {
    const entry = entryOf(this.runtime.config, database);
    if (entry === undefined) throw new Refusal(SqlState.InvalidCatalogName, `no such database: ${database}`);
    const pool =
      this.find(database, user) ?? this.create(specOf(this.runtime.config, entry, database, user), entry);
    const own = entry.password === undefined && pool.spec.destination.user === user;
    if ((own || opens(entry.verifier, credentials)) && addsTo(pool.servers.credentials, credentials, user))
      pool.servers.credentials = credentials;
    return pool;
  }

  /** The pool of this very user, even where the database's clients all become another. */
  ofUser(database: string, user: string): Pool | undefined {
    const entry = entryOf(this.runtime.config, database);
    if (entry === undefined) return undefined;
    const own =
      entry.user === undefined || entry.user === user
        ? entry
        : {
            ...entry,
            user: undefined,
            password: undefined,
            passwordCommand: undefined,
            passwordFile: undefined,
            verifier: undefined,
          };
    return (
      this.current.get(keyOf(database, user)) ??
      this.create(specOf(this.runtime.config, own, database, user), own)
    );
  }

  /** For a client whose pool has been replaced. Its credentials may be older than those of the configuration. */
  successor(database: string, user: string, credentials: Credentials): Pool {
    const pool = this.get(database, user);
    return isWeaker(pool.servers.credentials, credentials) ? this.get(database, user, credentials) : pool;
  }

  /** Gives a pool what an earlier process's had for the same server and user. As in a reload, the configuration comes first. */
  inherit(pool: Pool, credentials: Credentials): void {
    const entry = entryOf(this.runtime.config, pool.spec.database);
    if (entry === undefined || !isWeaker(pool.servers.credentials, credentials)) return;
    pool.servers.credentials = credentials;
    this.giveCredentials(pool, entry);
  }

  /** To be called when the configuration has changed, and when a database is paused or resumed. */
  review(isPaused: (database: string) => boolean): void {
    const { config } = this.runtime;
    this.isPaused = isPaused;
    for (const pool of [...this.pools]) {
      const { database, destination, limits } = pool.spec;
      const entry = entryOf(config, database);
      const spec = entry && specOf(config, entry, database, destination.user);
      // A pool that is replaced may still open servers, under the same caps as its successor.
      Object.assign(limits, spec?.limits);
      if (entry === undefined || !isDeepStrictEqual({ ...spec, limits }, pool.spec)) this.retire(pool);
      else if (!pool.retired) this.giveCredentials(pool, entry);
    }
    for (const { groups } of this.all()) groups.configure();
    for (const pool of this.all()) pool.setPaused(isPaused(pool.spec.database));
    this.openMinimums();
  }

  /** Makes the pools that keep min_pool_size with no client. */
  openMinimums(): void {
    const { config, counterTable } = this.runtime;
    if (counterTable.worker !== 0) return;
    for (const [database, { user, minPoolSize = config.minPoolSize }] of config.databases) {
      if (user !== undefined && minPoolSize > 0 && database !== '*') this.get(database, user);
    }
  }

  /** Another worker or pool may want a server's place. */
  onWake(): void {
    for (const { connector } of this.all()) connector.offerIdle();
  }

  tick(nowMs: number): void {
    const before = this.pools.size;
    const stride = Math.ceil(before / RESTING_POOLS_PER_TICK);
    let turn = this.ticks++;
    for (const catalog of this.catalogs.values()) catalog.tick(nowMs);
    for (const pool of this.pools) {
      if (turn++ % stride !== 0 && pool.resting) {
        pool.nowMs = nowMs;
        continue;
      }
      pool.tick(nowMs);
      pool.router.tick(nowMs);
      const needed = isNeeded(pool);
      if (needed) pool.neededAtMs = nowMs;
      if (needed || this.mayLinger(pool, nowMs)) continue;
      this.retire(pool);
      pool.router.close('its pool is no longer used');
      if (pool.router.connections > 0) continue;
      for (const each of [pool, ...pool.router.standbys]) each.dispose();
      this.pools.delete(pool);
    }
    if (this.pools.size < before) this.dropUnusedCatalogs();
  }

  closeAll(reason: string): void {
    for (const pool of this.pools) {
      pool.paused = true;
      pool.router.close(reason);
      pool.listenConnections.dropAll(reason);
      pool.servers.closeAll('admin', reason);
    }
  }

  /** Closes its servers as they come free. Its clients, and later ones, get a new pool. */
  retire(pool: Pool): void {
    if (pool.retired) return;
    this.current.delete(keyOf(pool.spec.database, pool.spec.destination.user));
    for (const each of [pool, ...pool.router.standbys]) {
      each.retired = true;
      each.listenConnections.dropAll('its database has been reconfigured');
      each.reconnect();
    }
  }

  /** Empty pools must not keep a new one from being made. */
  private mayLinger({ retired, neededAtMs }: Pool, nowMs: number): boolean {
    const { config, counterTable } = this.runtime;
    return (
      !retired && nowMs - neededAtMs < config.poolIdleTimeoutMs && counterTable.free >= 2 * SPARE_COUNTERS
    );
  }

  private create(spec: PoolSpec, entry: DatabaseConfig): Pool {
    const { runtime } = this;
    const { address, hosts = [address.host], database, user } = spec.destination;
    const key = [hosts.join(), address.port, database].join('\0');
    if (runtime.counterTable.free < SPARE_COUNTERS)
      throw new Refusal(SqlState.TooManyConnections, 'no more pools can be opened');
    const catalog =
      this.catalogs.get(key) ??
      new Catalog(runtime, database, key, runtime.counterTable.open(['catalog', key]));
    this.catalogs.set(key, catalog);
    const pool = new Pool(runtime, spec, catalog, this.sharedLimits, this.createRouter);
    for (const each of [pool, ...pool.router.standbys]) each.paused = this.isPaused(spec.database);
    this.giveCredentials(pool, entry);
    this.pools.add(pool);
    this.current.set(keyOf(spec.database, user), pool);
    return pool;
  }

  /** Keeps what was learned from a client's login, where the configuration has nothing better. */
  private giveCredentials({ servers, spec }: Pool, entry: DatabaseConfig): void {
    const { config } = this.runtime;
    const { password } = entry;
    const known =
      passwordSourceOf(config, entry) ??
      credentialsFromSecret(password ?? config.secrets.get(spec.destination.user));
    const weaker = isWeaker(known, servers.credentials);
    if (password !== undefined || !weaker || isSource(servers.credentials)) servers.credentials = known;
  }

  private dropUnusedCatalogs(): void {
    const used = new Set(Array.from(this.pools, (pool) => pool.catalog));
    for (const [key, catalog] of this.catalogs) {
      if (used.has(catalog)) continue;
      catalog.close();
      this.catalogs.delete(key);
    }
  }
}

function keyOf(database: string, serverUser: string): string {
  return `${database}\0${serverUser}`;
}

function isWeaker(one: ServerCredentials, other: ServerCredentials): boolean {
  return one.kind === 'none' || (one.kind === 'md5' && other.kind === 'password');
}

/** Whoever has logged in against the same verifier, under any name, has shown the key that it lacks. */
function opens(verifier: string | undefined, credentials: Credentials): boolean {
  const secret = parseSecret(verifier);
  return (
    secret.kind === 'verifier' &&
    credentials.kind === 'scram' &&
    sameBytes(secret.serverKey, credentials.serverKey)
  );
}

/** The hash of a password that is known adds nothing, and would not do for a server that asks for SCRAM. */
function addsTo(known: ServerCredentials, given: Credentials, user: string): boolean {
  if (given.kind === 'md5' && known.kind === 'password') return given.hash !== md5Hash(user, known.password);
  return given.kind !== 'none' && !isSource(known);
}

function isNeeded(pool: Pool): boolean {
  const { clients, servers, hasWaiters, failures, keepsMinimum, spec } = pool;
  return (
    clients + servers.size + pool.listenConnections.size > 0 ||
    hasWaiters ||
    pool.router.needed ||
    failures.caching ||
    (keepsMinimum && spec.limits.minSize > 0)
  );
}
