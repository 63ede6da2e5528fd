/** `npm run bench:logins`: what a pooler's clients suffer when it cannot log in to PostgreSQL. It counts, and times nothing. */

import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command } from 'commander';
import pg from 'pg';
import { describeMachine } from '../dist/bench/compare/machine.js';
import { Cluster, SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { ensurePostgres } from '../dist/cli/postgres/install.js';
import { LOOPBACK } from '../dist/cli/postgres/port.js';
import { Workspace } from '../dist/cli/postgres/workspace.js';
import { positiveInteger, runCommand } from './command.js';
import { findPgbouncer, launchPooler, PGTETHER, type PoolerProgram, versionOf } from './poolers.js';
import { printTable } from './round-table.js';

/** Between one client's queries, or its attempts to log in. */
const PAUSE_MS = 50;

interface Options {
  readonly clients: number;
  readonly seconds: number;
  readonly patience: number;
  readonly pgbouncer?: string;
}

interface Variant {
  readonly name: string;
  readonly program: PoolerProgram;
  readonly ini: readonly string[];
}

type Figures = Record<string, number>;

/** Stands between a pooler and PostgreSQL, to count its attempts and to refuse them. */
class TcpProxy {
  refusing = false;
  attempts = 0;
  readonly open = new Set<Socket>();
  readonly listener = createServer({ noDelay: true }, (near) => this.accept(near));

  constructor(private readonly serverPort: number) {}

  dropAll(): void {
    for (const socket of this.open) socket.destroy();
  }

  private accept(near: Socket): void {
    this.attempts++;
    near.on('error', () => {});
    if (this.refusing) {
      near.resetAndDestroy();
      return;
    }
    const far = connect({ host: LOOPBACK, port: this.serverPort, noDelay: true });
    this.open.add(near);
    near.pipe(far).pipe(near);
    far.on('error', () => near.destroy());
    near.on('close', () => this.open.delete(near) && far.destroy());
  }
}

/** One pooler, with a role and databases of its own. */
interface Scene {
  readonly cluster: Cluster;
  readonly proxy: TcpProxy;
  readonly role: string;
  readonly clients: number;
  readonly durationMs: number;
  /** Undefined if it is refused. */
  logIn(config?: pg.ClientConfig): Promise<pg.Client | undefined>;
  logLines(): number;
}

interface Scenario {
  readonly title: string;
  readonly ini?: readonly string[];
  run(scene: Scene): Promise<Figures>;
}

function each<Result>(count: number, step: () => Promise<Result>): Promise<Result[]> {
  return Promise.all(Array.from({ length: count }, step));
}

async function answers(client: pg.Client | undefined): Promise<boolean> {
  return (await client?.query('select pg_sleep(0.002)').catch(() => undefined)) !== undefined;
}

/** Returns how many were refused, or had no answer to a first query. */
async function newcomers({ clients, logIn }: Scene, config?: pg.ClientConfig): Promise<number> {
  return (await each(clients, async () => answers(await logIn(config)))).filter((ok) => !ok).length;
}

/** Logs the clients in one after another, which leaves the pool with few servers. */
async function idleClients({ clients, logIn }: Scene, config?: pg.ClientConfig): Promise<pg.Client[]> {
  const idle: pg.Client[] = [];
  while (idle.length < clients) {
    const client = await logIn({ ...config, connectionTimeoutMillis: 0 });
    if (client === undefined) throw new Error('a client could not log in');
    idle.push(client);
  }
  return idle;
}

/** Has the clients query until `over`. Returns how many were disconnected, or kept waiting too long. */
async function work(clients: readonly pg.Client[], over: Promise<void>): Promise<number> {
  let running = true;
  void over.then(() => {
    running = false;
  });
  const outcomes = clients.map(async (client) => {
    while (await answers(client)) {
      if (!running) return true;
      await sleep(PAUSE_MS);
    }
    return false;
  });
  return (await Promise.all(outcomes)).filter((ok) => !ok).length;
}

const SCENARIOS: readonly Scenario[] = [
  {
    title: 'The server refuses new connections for a moment',
    async run(scene) {
      const { proxy, durationMs } = scene;
      const clients = await idleClients(scene);
      const [servers, before] = [[...proxy.open], proxy.attempts];
      const during: Figures = {};
      proxy.refusing = true;
      const over = sleep(durationMs).then(() => {
        proxy.refusing = false;
        during['Servers lost'] = servers.filter((socket) => !proxy.open.has(socket)).length;
        during.Attempts = proxy.attempts - before;
      });
      const [lost] = await Promise.all([work(clients, over), over]);
      return { 'Clients lost': lost, ...during, 'Newcomers that then fail': await newcomers(scene) };
    },
  },
  {
    title: "The pooler's password is stale, and it has open servers",
    async run(scene) {
      const { cluster, proxy, role, durationMs } = scene;
      const clients = await idleClients(scene, { database: 'forced' });
      await cluster.sql(`alter role ${role} password 'new'`);
      const before = proxy.attempts;
      const halfway = sleep(durationMs).then(() => proxy.attempts);
      const lost = await work(clients, sleep(2 * durationMs));
      const [first, second] = [(await halfway) - before, proxy.attempts - (await halfway)];
      return { 'Clients lost': lost, 'Attempts, first half': first, 'Attempts, second half': second };
    },
  },
  {
    title: 'A password has been changed, and the old one has failed',
    ini: ['auth_type = scram-sha-256', `auth_user = ${SUPERUSER}`],
    async run(scene) {
      const { cluster, role: user } = scene;
      const clients = await idleClients(scene, { user, password: 'old' });
      await cluster.sql(`alter role ${user} password 'new'`);
      await cluster.sql(
        `select pg_terminate_backend(pid, 1000) from pg_stat_activity where usename = '${user}'`,
      );
      await Promise.all(clients.map(answers));
      return { 'Logins with the new one that fail': await newcomers(scene, { user, password: 'new' }) };
    },
  },
  {
    title: 'A database that was missing has been created',
    async run(scene) {
      const database = scene.role;
      await newcomers(scene, { database });
      await scene.cluster.sql(`create database ${database}`);
      return { 'Logins that fail': await newcomers(scene, { database }) };
    },
  },
  {
    title: 'The server is down, and clients keep trying',
    async run({ proxy, clients, durationMs, logIn, logLines }) {
      await answers(await logIn());
      const [lines, attempts, untilMs] = [logLines(), proxy.attempts, performance.now() + durationMs];
      proxy.refusing = true;
      proxy.dropAll();
      await each(clients, async () => {
        do await Promise.all([logIn().then(answers), sleep(10 * PAUSE_MS)]);
        while (performance.now() < untilMs);
      });
      return { Attempts: proxy.attempts - attempts, 'Log lines': logLines() - lines };
    },
  },
];

let scenes = 0;

async function play(
  cluster: Cluster,
  scenario: Scenario,
  variant: Variant,
  options: Options,
): Promise<Figures> {
  const role = `app_${++scenes}`;
  await cluster.sql(`create role ${role} login password 'old'`);
  const proxy = new TcpProxy(cluster.port);
  await once(proxy.listener.listen(0, LOOPBACK), 'listening');
  const { port } = proxy.listener.address() as AddressInfo;
  const workspace = new Workspace(variant.program.account);
  const logfile = join(workspace.directory, 'log');
  const pooler = await launchPooler(variant.program, { port }, [
    ...variant.ini,
    ...(scenario.ini ?? []),
    `logfile = ${logfile}`,
    'server_tls_sslmode = disable',
    '[databases]',
    `forced = host=${LOOPBACK} port=${port} dbname=postgres user=${role} password=old`,
    `${role} = host=${LOOPBACK} port=${port}`,
  ]);
  const [durationMs, patienceMs] = [1_000 * options.seconds, 1_000 * options.patience];
  const opened: pg.Client[] = [];
  const figures = await scenario.run({
    cluster,
    proxy,
    role,
    clients: options.clients,
    durationMs,
    logLines: () => readFileSync(logfile, 'utf8').split('\n').length,
    async logIn(config) {
      const limits = { connectionTimeoutMillis: patienceMs, query_timeout: durationMs + patienceMs };
      const where = { host: LOOPBACK, port: pooler.port, user: SUPERUSER, database: 'postgres' };
      const client = new pg.Client({ ...where, ...limits, ...config }).on('error', () => {});
      opened.push(client);
      return client.connect().then(
        () => client,
        () => undefined,
      );
    },
  });
  for (const client of opened) client.connection.stream.destroy();
  await pooler.stop();
  proxy.dropAll();
  proxy.listener.close();
  await workspace.remove();
  return figures;
}

async function main(options: Options): Promise<void> {
  const pgbouncer = findPgbouncer(options.pgbouncer);
  const variants: readonly Variant[] = [
    { name: 'pgtether, 1 worker', program: PGTETHER, ini: ['workers = 1'] },
    { name: 'pgtether, 2 workers', program: PGTETHER, ini: ['workers = 2'] },
    { name: 'PgBouncer', program: pgbouncer, ini: [] },
  ];
  const hba = [
    `host all ${SUPERUSER} ${LOOPBACK}/32 trust`,
    `host all all ${LOOPBACK}/32 scram-sha-256`,
  ].join('\n');
  const cluster = await Cluster.start(await ensurePostgres(), { hba, settings: { max_connections: '300' } });
  console.log(`${describeMachine()}, PostgreSQL ${cluster.version}, ${versionOf(pgbouncer)}`);
  console.log(`Each fault lasts ${options.seconds} s, and server_login_retry is 15 s. Lower is better.`);
  for (const scenario of SCENARIOS) {
    // Since nothing is timed, the poolers can run side by side.
    const plays = [options.clients, 10 * options.clients].flatMap((clients) =>
      variants.map(async (variant) => ({
        [scenario.title]: variant.name,
        Clients: clients,
        ...(await play(cluster, scenario, variant, { ...options, clients })),
      })),
    );
    const rows = await Promise.all(plays);
    printTable(
      Object.keys(rows[0] ?? {}),
      rows.map((row) => Object.values(row)),
    );
  }
  await cluster.stop();
}

await runCommand(
  new Command('npm run bench:logins --')
    .option('--clients <n>', 'the smaller size; the larger is ten times it', positiveInteger, 20)
    .option('--seconds <n>', 'length of each fault', positiveInteger, 2)
    .option(
      '--patience <n>',
      'seconds after which a client that has no answer has failed',
      positiveInteger,
      3,
    )
    .option('--pgbouncer <path>', 'the program to compare with')
    .action(main),
);
