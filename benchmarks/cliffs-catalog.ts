/** `npm run bench:catalog`: what DDL, a large catalog, many databases and ever new texts cost a pooler and its server. */

import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { Command, Option } from 'commander';
import pg from 'pg';
import { describeMachine } from '../dist/bench/compare/machine.js';
import { Cluster, SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { ensurePostgres } from '../dist/cli/postgres/install.js';
import { LOOPBACK } from '../dist/cli/postgres/port.js';
import { positiveInteger, runCommand } from './command.js';
import { sum, watchThreads } from './cpu-time.js';
import { Crowd, IN_FLIGHT } from './crowd.js';
import {
  findPgbouncer,
  launchPooler,
  PGTETHER,
  POOL_SIZE,
  type PoolerProgram,
  type RunningPooler,
  versionOf,
} from './poolers.js';
import { printTable, rounded } from './round-table.js';

const TABLES_PER_SCHEMA = 10;
const SCHEMAS_PER_TRANSACTION = 20;
/** A pooler may have work left for this long after its last statement. */
const SETTLE_MS = 8_000;
const PING_INTERVAL_MS = 2;

export type Figures = Record<string, number>;

export interface Scene {
  readonly cluster: Cluster;
  readonly pooler: RunningPooler;
  readonly size: number;
  /** How long each phase that goes by the clock takes. */
  readonly seconds: number;
}

export interface Case {
  readonly name: string;
  /** What its size counts, and the usual size. */
  readonly unit: string;
  readonly size: number;
  /** Makes what every pooler then finds. At ten times the usual size, this is what takes time. */
  prepare(cluster: Cluster, size: number): Promise<unknown>;
  measure(scene: Scene): Promise<Figures>;
}

async function connect({ port }: { readonly port: number }, database = 'postgres'): Promise<pg.Client> {
  const client = new pg.Client({ host: LOOPBACK, port, user: SUPERUSER, database });
  await client.connect();
  return client.on('error', () => {});
}

/** Returns a function that gives the milliseconds of CPU which the pooler and the server's backends have used since. */
function watchCpu({ cluster, pooler }: Scene): () => [pooler: number, server: number] {
  const [postmaster] = readFileSync(`${cluster.dataDir}/postmaster.pid`, 'utf8').split('\n');
  const read = (): Map<string, number> => {
    const used = new Map<string, number>();
    for (const pid of readdirSync('/proc').filter((name) => /^\d+$/.test(name))) {
      try {
        const parent = readFileSync(`/proc/${pid}/stat`, 'latin1').split(') ')[1]?.split(' ')[1];
        if (parent === postmaster)
          used.set(pid, Number.parseInt(readFileSync(`/proc/${pid}/schedstat`, 'latin1'), 10) / 1e6);
      } catch {
        // It has just ended.
      }
    }
    return used;
  };
  const [before, threads] = [read(), watchThreads(pooler.pid)];
  return () => [sum(threads()), sum(Array.from(read(), ([pid, ms]) => ms - (before.get(pid) ?? 0)))];
}

/** The microseconds of CPU that one of `count` statements takes. */
async function costOf(
  scene: Scene,
  crowd: Crowd,
  count: number,
  sql: (turn: number) => string,
): Promise<number[]> {
  const used = watchCpu(scene);
  await crowd.run(count, sql);
  return used().map((ms) => (1000 * ms) / count);
}

/** The longest that a statement which names nothing takes meanwhile. The pooler has stalled for no longer. */
async function longestWaitMs(pooler: RunningPooler, during: () => Promise<unknown>): Promise<number> {
  const client = await connect(pooler);
  let [longest, over] = [0, false];
  const work = during().finally(() => {
    over = true;
  });
  while (!over) {
    const sentAtMs = performance.now();
    await client.query('select 1');
    longest = Math.max(longest, performance.now() - sentAtMs);
    await sleep(PING_INTERVAL_MS);
  }
  await work;
  await client.end();
  return longest;
}

const ACCOUNTS = `create table accounts (id int primary key, balance int);
  insert into accounts select id, 0 from generate_series(1, 1000) id; analyze accounts`;

const openDdl: Case = {
  name: 'open-ddl',
  unit: 'reads',
  size: 5_000,
  prepare: (cluster) => cluster.sql(`${ACCOUNTS}; create table other (n int)`),
  async measure(scene) {
    const { pooler, size } = scene;
    const crowd = await Crowd.connect(pooler.port, IN_FLIGHT, ['postgres']);
    const [migrator, writer] = [await connect(pooler), await connect(pooler)];
    const figures: Figures = {};
    const read = async (phase: string): Promise<void> => {
      const costs = await costOf(
        scene,
        crowd,
        size,
        (turn) => `select balance from accounts where id = ${turn % 1000}`,
      );
      for (const [at, who] of ['pooler', 'server'].entries())
        figures[`A read ${phase}: ${who} µs`] = costs[at] as number;
    };
    await read('while warming up');
    await read('with no DDL');
    await migrator.query('begin; create table n ()');
    await read('beside an open CREATE TABLE');
    await migrator.query('rollback');
    await writer.query('begin; insert into other values (1)');
    const built = migrator.query('create index concurrently on other ((n + 1))');
    await read('beside CREATE INDEX CONCURRENTLY');
    await writer.query('rollback');
    await built;
    await migrator.query('begin; create temp table scratch (n int); create index on scratch (n)');
    await read('beside an index on a temp table');
    crowd.leave();
    await Promise.all([migrator.end(), writer.end()]);
    return figures;
  },
};

let partitions = 0;

const manySchemas: Case = {
  name: 'many-schemas',
  unit: `schemas of ${TABLES_PER_SCHEMA} tables`,
  size: 2_000,
  async prepare(cluster, size) {
    await cluster.sql('create table events (n int) partition by list (n)');
    for (let first = 0; first < size; first += SCHEMAS_PER_TRANSACTION) {
      await cluster.sql(`do $do$ begin for s in ${first}..${Math.min(first + SCHEMAS_PER_TRANSACTION, size) - 1} loop
        execute format('create schema s%1$s; create function s%1$s.touch() returns trigger language plpgsql
          as $$ begin new.at = now(); return new; end $$', s);
        for t in 1..${TABLES_PER_SCHEMA} loop
          execute format('create table s%1$s.t%2$s (n int, at timestamptz);
            create trigger touch before insert on s%1$s.t%2$s for each row execute function s%1$s.touch()', s, t);
        end loop; end loop; end $do$`);
    }
    await cluster.sql('analyze pg_class, pg_proc, pg_trigger, pg_attribute, pg_namespace');
  },
  async measure(scene) {
    const { pooler, seconds } = scene;
    const client = await connect(pooler);
    const useAll = async (): Promise<void> => {
      for (let t = 1; t <= TABLES_PER_SCHEMA; t++) await client.query(`insert into s0.t${t} values (1)`);
      await client.query('select count(*) from events');
    };
    const eachSecond = async (step: () => Promise<unknown>): Promise<number[]> => {
      const [used, startedAtMs] = [watchCpu(scene), performance.now()];
      for (let turn = 0; turn < seconds; turn++) await Promise.all([step().then(useAll), sleep(1000)]);
      return used().map((ms) => (100 * ms) / (performance.now() - startedAtMs));
    };
    const partition = (): Promise<unknown> =>
      client.query(
        `create table public.events_${++partitions} partition of events for values in (${partitions})`,
      );

    const startedAtMs = performance.now();
    const first = await longestWaitMs(pooler, useAll);
    const firstMs = performance.now() - startedAtMs;
    const afterDdl = await longestWaitMs(pooler, () =>
      partition()
        .then(useAll)
        .then(() => sleep(1000)),
    );
    const [poolerBefore = 0, serverBefore = 0] = await eachSecond(async () => {});
    const [poolerCpu = 0, serverCpu = 0] = await eachSecond(partition);
    await client.end();
    return {
      'First use of every table name: ms': firstMs,
      "Another client's longest wait meanwhile: ms": first,
      'Its longest wait after a CREATE TABLE: ms': afterDdl,
      'Every name used each second: pooler % of a core': poolerBefore,
      'Every name used each second: server % of a core': serverBefore,
      'And a partition made: pooler % of a core': poolerCpu,
      'And a partition made: server % of a core': serverCpu,
    };
  },
};

const idleDatabases: Case = {
  name: 'idle-databases',
  unit: 'databases',
  size: 200,
  async prepare(cluster, size) {
    await cluster.sql(ACCOUNTS, 'template1');
    for (let at = 0; at < size; at++) await cluster.sql(`create database shop_${at}`);
  },
  async measure(scene) {
    const { cluster, pooler, size, seconds } = scene;
    const crowd = await Crowd.connect(
      pooler.port,
      size,
      Array.from({ length: size }, (_, at) => `shop_${at}`),
    );
    await crowd.run(size, () => 'select balance from accounts where id = 1');
    await sleep(SETTLE_MS);
    const used = watchCpu(scene);
    await sleep(1000 * seconds);
    const [poolerMs, serverMs] = used();
    const count = async (condition: string): Promise<number> =>
      Number(
        await cluster.sql(
          `select count(*) from pg_stat_activity where datname like 'shop%' and backend_type = 'client backend' and ${condition}`,
        ),
      );
    const figures = {
      Backends: await count('true'),
      'Of them, spoken to while idle': await count(`state_change > now() - interval '${seconds} s'`),
      'Idle: pooler % of a core': poolerMs / 10 / seconds,
      'Idle: server % of a core': serverMs / 10 / seconds,
      "Pooler's resident MB":
        Number(/^VmRSS:\s*(\d+)/m.exec(readFileSync(`/proc/${pooler.pid}/status`, 'utf8'))?.[1]) * 1.024e-3,
    };
    crowd.leave();
    return figures;
  },
};

const newTexts: Case = {
  name: 'new-texts',
  unit: 'statements',
  size: 5_000,
  prepare: (cluster) => cluster.sql(ACCOUNTS),
  async measure(scene) {
    const crowd = await Crowd.connect(scene.pooler.port, IN_FLIGHT, ['postgres']);
    let serial = 0;
    const texts: Record<string, (turn: number) => string> = {
      'One shape': (turn) => `select balance from accounts where id = ${turn}`,
      'A text that never repeats': () => `select balance as b${serial++} from accounts where id = 1`,
      'A join that never repeats': () =>
        `select a.id, sum(b.balance) as total_${serial++} from accounts a join accounts b using (id) where a.id = 1 group by 1`,
      'An IN list of 1 to 1,000': (turn) =>
        `select count(*) from accounts where id in (${Array.from({ length: 1 + ((37 * turn) % 1000) }, (_, at) => at)})`,
    };
    const figures: Figures = {};
    for (const [name, sql] of Object.entries(texts)) {
      await crowd.run(Math.min(scene.size, 2_000), sql);
      figures[`${name}: pooler µs`] = (await costOf(scene, crowd, scene.size, sql))[0] as number;
    }
    crowd.leave();
    return figures;
  },
};

export const CASES: readonly Case[] = [openDdl, manySchemas, idleDatabases, newTexts];

/** Runs a case on a server of its own, once through each program. */
export async function runCase(
  one: Case,
  size: number,
  seconds: number,
  programs: readonly PoolerProgram[],
): Promise<Figures[]> {
  const connections = (one === idleDatabases ? 2 * size : 0) + 2 * POOL_SIZE;
  const settings = { max_connections: String(connections), autovacuum: 'off', fsync: 'off' };
  const cluster = await Cluster.start(await ensurePostgres(), { settings });
  const ini = [
    `max_client_conn = ${connections + IN_FLIGHT}`,
    '[databases]',
    `* = host=${LOOPBACK} port=${cluster.port}`,
  ];
  const results: Figures[] = [];
  await one.prepare(cluster, size);
  for (const program of programs) {
    const pooler = await launchPooler(program, cluster, ini);
    results.push(await one.measure({ cluster, pooler, size, seconds }));
    await pooler.stop();
  }
  await cluster.stop();
  return results;
}

interface Options {
  readonly only?: string;
  readonly size?: number;
  readonly times: number;
  readonly seconds: number;
  readonly pgbouncer?: string;
}

async function main({ only, size, times, seconds, pgbouncer }: Options): Promise<void> {
  const programs = [PGTETHER, findPgbouncer(pgbouncer)];
  console.log(`${describeMachine()}, ${versionOf(programs[1] as PoolerProgram)}`);
  for (const one of CASES.filter(({ name }) => name === (only ?? name))) {
    const count = times * (size ?? one.size);
    const results = await runCase(one, count, seconds, programs);
    printTable(
      [`${one.name}, ${rounded(count)} ${one.unit}`, 'pgtether', 'PgBouncer'],
      Object.keys(results[0] ?? {}).map((figure) => [
        figure,
        ...results.map((figures) => rounded(figures[figure] ?? 0)),
      ]),
    );
  }
}

if (import.meta.url === pathToFileURL(process.argv[1] ?? '').href) {
  await runCommand(
    new Command('npm run bench:catalog --')
      .addOption(new Option('--only <case>', 'run one case').choices(CASES.map(({ name }) => name)))
      .option('--size <n>', "in place of each case's usual size", positiveInteger)
      .option('--times <n>', 'multiplies the size', positiveInteger, 1)
      .option('--seconds <n>', 'length of each phase that goes by the clock', positiveInteger, 8)
      .option('--pgbouncer <path>', 'the PgBouncer to compare with')
      .action(main),
  );
}
