/**
 * `npm run bench:drain`: what applications see when one of two poolers behind HAProxy drains.
 *
 * Each driver's pool has its default settings but for its size, and no transaction is tried again. One ends as `committed`,
 * as `failed` if its first statement did, or as `cut` if a later one did. The programs in drivers/ print a line for each.
 */

import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Command } from 'commander';
import pg from 'pg';
import postgres from 'postgres';
import { describeMachine } from '../dist/bench/compare/machine.js';
import { Cluster, SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { ensurePostgres } from '../dist/cli/postgres/install.js';
import { findOnPath } from '../dist/cli/postgres/locate.js';
import { claimPort, LOOPBACK } from '../dist/cli/postgres/port.js';
import { Workspace } from '../dist/cli/postgres/workspace.js';
import { positiveInteger, runCommand } from './command.js';
import { launchPooler, PGTETHER } from './poolers.js';
import { printTable } from './round-table.js';

const USERS = 8;
const WORK = 'SELECT pg_sleep(0.005)';
const PYTHON = '/usr/bin/python3';
const JARS = ['HikariCP', 'postgresql', 'slf4j-api', 'slf4j-nop'].map(
  (name) => `/usr/share/java/${name}.jar`,
);
const DELAY_SECONDS = 2;

interface Options {
  readonly timeout: number;
  readonly busy: number;
  readonly calm: number;
}

interface Run {
  readonly port: number;
  /** The mean time between one user's transactions. */
  readonly pauseMs: number;
  readonly workspace: Workspace;
  readonly stop: AbortSignal;
  say(line: string): void;
}

type Driver = (run: Run) => Promise<void>;

async function runUsers(
  { pauseMs, stop, say }: Run,
  transact: (onBegun: () => void) => Promise<unknown>,
): Promise<void> {
  const user = async (): Promise<void> => {
    while (!stop.aborted) {
      let stage = 'failed';
      await transact(() => {
        stage = 'cut';
      }).then(
        () => say('committed'),
        ({ code = '', message }) => say(`${stage} ${code} ${message}`),
      );
      await sleep(2 * pauseMs * Math.random());
    }
  };
  await Promise.all(Array.from({ length: USERS }, user));
}

const nodePostgres: Driver = async (run) => {
  const pool = new pg.Pool({ host: LOOPBACK, port: run.port, user: SUPERUSER, max: USERS });
  // Its manual requires both listeners: without them, any connection that the server closes ends the program.
  pool.on('error', ({ message }) => run.say(`idle ${message}`));
  pool.on('connect', (client) => client.on('error', () => {}));
  await runUsers(run, async (onBegun) => {
    const client = await pool.connect();
    try {
      await client.query('BEGIN');
      onBegun();
      await client.query(WORK);
      await client.query('COMMIT');
      client.release();
    } catch (error) {
      client.release(true);
      throw error;
    }
  });
  await pool.end();
};

const postgresJs: Driver = async (run) => {
  const sql = postgres({ host: LOOPBACK, port: run.port, user: SUPERUSER, database: 'postgres', max: USERS });
  await runUsers(run, (onBegun) =>
    sql.begin((transaction) => {
      onBegun();
      return transaction.unsafe(WORK);
    }),
  );
  await sql.end({ timeout: 1 });
};

function outside(program: string, ...args: string[]): Driver {
  return async ({ port, pauseMs, workspace, stop, say }) => {
    const child = workspace.start(program, [...args, ...[port, USERS, pauseMs].map(String)]);
    createInterface(child.process.stdout).on('line', say);
    stop.addEventListener('abort', () => child.process.stdin.end());
    await child.succeeded();
  };
}

function findDrivers(): Map<string, Driver> {
  const source = (name: string): string =>
    fileURLToPath(new URL(`../benchmarks/drivers/${name}`, import.meta.url));
  const imports = (modules: string): boolean => spawnSync(PYTHON, ['-c', `import ${modules}`]).status === 0;
  const drivers = new Map([
    ['node-postgres', nodePostgres],
    ['postgres.js', postgresJs],
  ]);
  const optional: [name: string, packages: string, present: boolean, driver: Driver][] = [
    ['asyncpg', 'python3-asyncpg', imports('asyncpg'), outside(PYTHON, source('pools.py'), 'asyncpg')],
    [
      'SQLAlchemy',
      'python3-sqlalchemy python3-psycopg2',
      imports('sqlalchemy, psycopg2'),
      outside(PYTHON, source('pools.py'), 'sqlalchemy'),
    ],
    [
      'HikariCP',
      'default-jdk-headless libhikaricp-java libpostgresql-jdbc-java',
      JARS.every(existsSync) && findOnPath('javac').length > 0,
      outside('java', '-XX:TieredStopAtLevel=1', '-cp', JARS.join(':'), source('WithHikari.java')),
    ],
  ];
  for (const [name, packages, present, driver] of optional) {
    if (present) drivers.set(name, driver);
    else console.log(`${name} is left out. It needs: apt-get install ${packages}`);
  }
  return drivers;
}

/** Returns what went wrong. */
async function drainUnder(
  cluster: Cluster,
  drivers: Map<string, Driver>,
  pauseMs: number,
  timeout: number,
): Promise<string[]> {
  const [haproxy] = findOnPath('haproxy', { PATH: `${process.env.PATH}:/usr/sbin` });
  if (haproxy === undefined) throw new Error('haproxy was not found: apt-get install haproxy');
  const workspace = new Workspace();
  const claims = await Promise.all([claimPort(), claimPort(), claimPort()]);
  const [port = 0, ...httpPorts] = claims.map((claim) => claim.port);
  const drain = ['drain_on_sigterm = on', `drain_delay = ${DELAY_SECONDS}`, `drain_timeout = ${timeout}`];
  const poolers = await Promise.all(
    httpPorts.map((http) => launchPooler(PGTETHER, cluster, [...drain, `http_port = ${http}`])),
  );
  const lines = [
    `global\n maxconn 500\n nbthread 1\nlisten poolers\n bind ${LOOPBACK}:${port}\n balance roundrobin\n option httpchk GET /readyz`,
    ' timeout connect 5s\n timeout client 1h\n timeout server 1h',
    ...poolers.map(
      (pooler, at) =>
        ` server s${at} ${LOOPBACK}:${pooler.port} check port ${httpPorts[at]} inter 300ms fall 2 rise 1`,
    ),
  ];
  workspace.start(haproxy, ['-db', '-f', workspace.write('haproxy.cfg', `${lines.join('\n')}\n`)]);
  await sleep(1_000);

  const stop = new AbortController();
  const tallies = new Map(Array.from(drivers.keys(), (name) => [name, new Map<string, number>()]));
  const running = Promise.all(
    Array.from(drivers, ([name, driver]) => {
      const tally = tallies.get(name) as Map<string, number>;
      const say = (line: string): void => void tally.set(line, (tally.get(line) ?? 0) + 1);
      return driver({ port, pauseMs, workspace, stop: stop.signal, say });
    }),
  );
  while ([...tallies.values()].some((tally) => (tally.get('committed') ?? 0) < 3 * USERS))
    await Promise.race([running, sleep(100)]);
  const startMs = performance.now();
  // It sends SIGTERM, and waits for the exit.
  await poolers[0]?.stop();
  const seconds = (performance.now() - startMs) / 1000;
  await sleep(1_000 + 2 * pauseMs);
  stop.abort();
  await running;
  await Promise.all([poolers[1]?.stop(), workspace.remove()]);
  for (const claim of claims) claim.release();

  const count = (tally: Map<string, number>, kind: string): number =>
    [...tally].reduce((sum, [line, times]) => sum + (line.startsWith(kind) ? times : 0), 0);
  printTable(
    [
      `${USERS} users that pause ${pauseMs} ms`,
      'Committed',
      'Failed at the start',
      'Cut',
      'What the driver said',
    ],
    Array.from(tallies, ([name, tally]) => [
      name,
      ...['committed', 'failed', 'cut'].map((kind) => count(tally, kind)),
      [...tally].flatMap(([line, times]) => (line === 'committed' ? [] : `${times} × ${line}`)).join('; '),
    ]),
  );
  console.log(`\nThe pooler exited ${seconds.toFixed(1)} s after SIGTERM. Its deadline was ${timeout} s.`);
  const cut = [...tallies].flatMap(([name, tally]) =>
    count(tally, 'cut') > 0 ? `a transaction of ${name} was cut` : [],
  );
  return seconds < timeout ? cut : [...cut, 'the drain did not end by itself'];
}

async function main({ timeout, busy, calm }: Options): Promise<void> {
  const cluster = await Cluster.start(await ensurePostgres());
  console.log(`${describeMachine()}, PostgreSQL ${cluster.version}`);
  const drivers = findDrivers();
  const faults: string[] = [];
  for (const pauseMs of [busy, calm]) faults.push(...(await drainUnder(cluster, drivers, pauseMs, timeout)));
  await cluster.stop();
  if (faults.length > 0) throw new Error(faults.join('\n'));
}

await runCommand(
  new Command('npm run bench:drain --')
    .option('--timeout <seconds>', 'drain_timeout', positiveInteger, 14)
    .option(
      '--busy <ms>',
      "the mean pause between a user's transactions in the first drain",
      positiveInteger,
      20,
    )
    .option('--calm <ms>', 'the same in the second', positiveInteger, 1_000)
    .action(main),
);
