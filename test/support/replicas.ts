/** A primary with streaming standbys, and poolers in front of them. */

import { afterAll, beforeAll, onTestFinished } from 'vitest';
import { Cluster, type ClusterOptions } from '../../src/cli/postgres/cluster.js';
import { startCluster } from './cluster.js';
import { FACTS, moduleLibrary } from './module.js';
import { type PoolerOptions, startTestPooler, type TestPooler } from './pooler.js';
import { Postgres } from './postgres.js';
import { RawClient } from './raw-client.js';
import { until } from './until.js';

/** Seconds of replica_wait_timeout that no busy machine uses up, for tests that expect a replica to serve. */
export const PATIENT_WAIT = 10;

/** One server of a replica set. What it does to replay is for standbys alone. */
export class Member extends Postgres {
  get address(): string {
    return `127.0.0.1:${this.port}`;
  }

  /** Starts the server unless it is running, and logs the admin in again. */
  async revive(): Promise<void> {
    await this.cluster.resume();
    this.admin?.vanish();
    this.admin = await RawClient.login(this.port);
  }

  /** Returns once replay has stopped. It goes on when the test ends, at the latest. */
  async pauseReplay(): Promise<void> {
    onTestFinished(() => this.resumeReplay());
    await this.admin.rows('SELECT pg_wal_replay_pause()');
    await until(async () => (await this.admin.value('SELECT pg_get_wal_replay_pause_state()')) === 'paused');
  }

  async resumeReplay(): Promise<void> {
    if (!this.admin.closed) await this.admin.rows('SELECT pg_wal_replay_resume() WHERE pg_is_in_recovery()');
  }

  /** Changes a setting of the whole server until the test ends. */
  async configure(name: string, value: string): Promise<void> {
    onTestFinished(() => this.#alterSystem(`RESET ${name}`));
    await this.#alterSystem(`SET ${name} = '${value}'`);
  }

  /** Returns once this standby has replayed all that `primary` has committed. */
  async catchUp(primary: Member): Promise<void> {
    const lsn = await primary.admin.value('SELECT pg_current_wal_flush_lsn()');
    await until(async () => (await this.admin.value(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`)) === 't');
  }

  async #alterSystem(change: string): Promise<void> {
    if (this.admin.closed) return;
    const loadTime = () => this.admin.value('SELECT pg_conf_load_time()');
    const before = await loadTime();
    await this.admin.rows(`ALTER SYSTEM ${change}`);
    await this.admin.rows('SELECT pg_reload_conf()');
    await until(async () => (await loadTime()) !== before);
  }
}

export interface ReplicaPoolerOptions extends PoolerOptions {
  /** The `host` of each database line. By default, the primary. */
  readonly host?: Member;
  /** Its `replicas`. By default, all the other members. */
  readonly replicas?: readonly Member[];
}

export class ReplicaSet {
  readonly primary = new Member();
  readonly standbys: readonly Member[];

  constructor(standbys: number) {
    this.standbys = Array.from({ length: standbys }, () => new Member());
  }

  get members(): Member[] {
    return [this.primary, ...this.standbys];
  }

  standby(index = 0): Member {
    const found = this.standbys[index];
    if (!found) throw new Error(`no standby ${index}`);
    return found;
  }

  /** The standbys are copies, so they have the schema, the settings and the module too. */
  async start(schema: string, options: ClusterOptions): Promise<void> {
    const { primary } = this;
    const preload: Record<string, string> =
      FACTS === 'module' ? { shared_preload_libraries: moduleLibrary() } : {};
    primary.cluster = await startCluster({ ...options, settings: { ...preload, ...options.settings } });
    await primary.revive();
    await primary.admin.rows(schema);
    for (const standby of this.standbys) {
      standby.cluster = await Cluster.startStandby(primary.cluster);
      await standby.revive();
    }
  }

  async stop(): Promise<void> {
    for (const { admin } of this.members) admin?.vanish();
    await Promise.all(this.members.map(({ cluster }) => cluster?.stop()));
  }

  async catchUp(): Promise<void> {
    for (const standby of this.standbys) await standby.catchUp(this.primary);
  }

  /** A pooler for the calling test. It learns of the hosts once it has a client: see `untilServing`. */
  startPooler(options: ReplicaPoolerOptions = {}): Promise<TestPooler> {
    const { host = this.primary, replicas = this.members.filter((member) => member !== host) } = options;
    const list = `replicas=${replicas.map(({ address }) => address).join(',')}`;
    const lines = Object.entries(options.databases ?? { postgres: '' });
    const databases = Object.fromEntries(lines.map(([name, rest]) => [name, `${list} ${rest}`]));
    return startTestPooler(host, { ...options, databases });
  }
}

/** Starts a replica set for the calling file, with `schema` in it. */
export function useReplicas(standbys: number, schema = '', options: ClusterOptions = {}): ReplicaSet {
  const set = new ReplicaSet(standbys);
  beforeAll(() => set.start(schema, options));
  afterAll(() => set.stop());
  return set;
}

/** Starts one for the calling test alone, which may then promote and kill as it likes. */
export async function startReplicas(
  standbys: number,
  schema = '',
  options: ClusterOptions = {},
): Promise<ReplicaSet> {
  const set = new ReplicaSet(standbys);
  onTestFinished(() => set.stop());
  await set.start(schema, options);
  return set;
}

/** What the pooler's first pool knows of a member. */
export function hostOf(pooler: TestPooler, { port }: Member) {
  const found = pooler.pools()[0]?.hosts.find((host) => host.port === port);
  if (!found) throw new Error(`no pool has a host on port ${port}`);
  return found;
}

/** How many reads replicas have served, over all pools. */
export function replicaReads(pooler: TestPooler): number {
  return pooler
    .pools()
    .flatMap(({ hosts }) => hosts)
    .reduce((sum, { reads }) => sum + reads, 0);
}

/** Returns once a read by `client` has been served by a replica, and each of `standbys` may be given more. */
export async function untilServing(
  pooler: TestPooler,
  client: RawClient,
  standbys: readonly Member[] = [],
): Promise<void> {
  await until(async () => {
    const before = replicaReads(pooler);
    // It names a table, so it also shows that the pooler has read the catalog.
    await client.rows('SELECT amname FROM pg_am');
    return replicaReads(pooler) > before && standbys.every((standby) => hostOf(pooler, standby).serving);
  });
}
