/** `npm run bench:restart`: what clients notice of restarts. docs/restarting.md has the method. */

import { appendFileSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command } from 'commander';
import pg from 'pg';
import { describeMachine } from '../dist/bench/compare/machine.js';
import { Cluster, SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { ensurePostgres } from '../dist/cli/postgres/install.js';
import { claimPort, LOOPBACK } from '../dist/cli/postgres/port.js';
import { Workspace } from '../dist/cli/postgres/workspace.js';
import { positiveInteger, runCommand } from './command.js';
import { PGTETHER } from './poolers.js';
import { Loads, type Outcome, PASSWORD, USER } from './restart-loads.js';
import { printTable } from './round-table.js';

const POOL_SIZE = 8;
/** With the connections that listen. PostgreSQL is given the same limit, so that it logs any attempt beyond it. */
const DATABASE_CAP = 12;
const WARM_UP_MS = 2_000;
const QUIET_MS = 3_000;
const BETWEEN_MS = 500;

interface Options {
  readonly restarts: number;
  readonly rate: number;
  readonly silent: number;
  readonly transport: string;
  readonly only?: string;
}

/** A pooler with all its processes. */
interface Stage {
  readonly ini: string;
  restart(): Promise<string>;
  /** Resolves once the log has this, after what it has now. */
  until(pattern: RegExp): Promise<void>;
  killNewest(): void;
}

interface Scenario {
  readonly title: string;
  readonly workers: number;
  /** Whether clients are bound to be lost. */
  readonly lossy?: boolean;
  play(stage: Stage, options: Options): Promise<void>;
}

async function restartInARow(stage: Stage, { restarts }: Options): Promise<void> {
  for (let count = 0; count < restarts; count++) {
    await stage.restart();
    await sleep(BETWEEN_MS);
  }
}

async function expectFailure(restart: Promise<string>): Promise<void> {
  const failure = await restart.then(undefined, (error: Error) => error);
  if (typeof failure === 'string') throw new Error('a restart succeeded that should have failed');
  console.log(`\n${failure.message.replace(/^.*pgtether: /s, '')}`);
}

function killAt(moment: RegExp): Scenario['play'] {
  return async (stage) => {
    await Promise.all([stage.until(moment).then(stage.killNewest), expectFailure(stage.restart())]);
    await sleep(BETWEEN_MS);
    await stage.restart();
  };
}

const SCENARIOS: readonly Scenario[] = [
  { title: 'one worker', workers: 1, play: restartInARow },
  { title: 'two workers', workers: 2, play: restartInARow },
  {
    title: 'a faulty file',
    workers: 1,
    async play(stage) {
      // The command would find most faults by itself. This one only the new process can.
      appendFileSync(stage.ini, 'logfile = /nonexistent/pgtether.log\n');
      await expectFailure(stage.restart());
      appendFileSync(stage.ini, 'logfile =\n');
      await stage.restart();
    },
  },
  { title: 'killed while it starts', workers: 2, play: killAt(/transport chosen/) },
  { title: 'killed while clients move', workers: 1, lossy: true, play: killAt(/client arrived/) },
];

/** Returns what went wrong. */
async function run(cluster: Cluster, scenario: Scenario, options: Options): Promise<string[]> {
  const workspace = new Workspace();
  const { port, release } = await claimPort();
  const direct = new pg.Client({ host: LOOPBACK, port: cluster.port, user: SUPERUSER, database: 'postgres' });
  const watcher = new pg.Client({
    host: LOOPBACK,
    port: cluster.port,
    user: SUPERUSER,
    database: 'postgres',
  });
  await Promise.all([direct.connect(), watcher.connect()]);
  await direct.query('TRUNCATE ledger');
  const ini = await writeIni(cluster, workspace, port, [
    `workers = ${scenario.workers}`,
    `transport = ${options.transport}`,
  ]);
  const first = workspace.start(PGTETHER.path, [...PGTETHER.args, ini], { stopSignal: 'SIGQUIT' });
  let log = '';
  first.process.stderr.on('data', (text: string) => {
    log += text;
  });
  const until = async (pattern: RegExp): Promise<void> => {
    for (const from = log.length; !pattern.test(log.slice(from)); ) await sleep(1);
  };
  const stage: Stage = {
    ini,
    until,
    restart: () => workspace.start(PGTETHER.path, [...PGTETHER.args, 'restart', ini]).output(),
    killNewest: () =>
      process.kill(Number([...log.matchAll(/starting a new process pid=(\d+)/g)].at(-1)?.[1]), 'SIGKILL'),
  };
  const shutDown = (): void =>
    void process.kill(Number(readFileSync(join(workspace.directory, 'pid'), 'latin1')), 'SIGQUIT');
  await first.until('it listened', () => log.includes('listening path'));
  process.once('exit', shutDown);
  const refusalsBefore = refusals(cluster);

  const loads = new Loads(cluster, workspace, port);
  await loads.silent(options.silent);
  loads.pgbench('pgbench, prepared', 'disable', options.rate);
  loads.pgbench('pgbench, prepared, TLS', 'require', options.rate);
  loads.pool();
  loads.newcomers();
  loads.pinned();
  loads.listeners(direct);
  let [watching, mostServers] = [true, 0];
  const watch = (async () => {
    const sql = `SELECT count(*)::int FROM pg_stat_activity WHERE usename = $1 AND application_name <> 'pgtether listener'`;
    for (; watching; await sleep(5))
      mostServers = Math.max(
        mostServers,
        (await watcher.query({ name: 'count', text: sql, values: [USER] })).rows[0].count,
      );
  })();
  await sleep(WARM_UP_MS + QUIET_MS);
  const startMs = Date.now();
  await scenario.play(stage, options);
  await sleep(BETWEEN_MS);
  const outcomes = await loads.stop();
  watching = false;
  await watch;

  const faults = await checkLedger(direct, outcomes, scenario.lossy === true);
  const refused = refusals(cluster) - refusalsBefore;
  if (mostServers > POOL_SIZE || refused > 0) faults.push('a cap was exceeded');
  if (!scenario.lossy)
    faults.push(...outcomes.flatMap(({ name, errors }) => errors.map((error) => `${name}: ${error}`)));
  report(scenario.title, outcomes, startMs);
  console.log(
    `\n${log.match(/has taken over/g)?.length} restarts in ${((Date.now() - startMs) / 1000).toFixed(1)} s. At most ${mostServers} of ` +
      `${POOL_SIZE} servers were seen, and PostgreSQL refused ${refused} beyond ${DATABASE_CAP}.`,
  );
  process.off('exit', shutDown);
  shutDown();
  // All its processes have this one's standard error.
  await first.ended;
  await Promise.all([direct.end(), watcher.end(), workspace.remove().then(release)]);
  return faults.map((fault) => `${scenario.title}: ${fault}`);
}

/** The pooler has only the role's verifier, so it can log in only with what it has learned from a client. */
async function writeIni(
  cluster: Cluster,
  workspace: Workspace,
  port: number,
  more: readonly string[],
): Promise<string> {
  const verifier = (await cluster.sql(`SELECT rolpassword FROM pg_authid WHERE rolname = '${USER}'`)).trim();
  const certify =
    'req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost -keyout key -out cert';
  await workspace.start('openssl', certify.split(' ')).output();
  const lines = [
    '[databases]',
    `postgres = host=${LOOPBACK} port=${cluster.port}`,
    '[pgtether]',
    `listen_port = ${port}`,
    `unix_socket_dir = ${workspace.directory}`,
    'pidfile = pid',
    'auth_type = scram-sha-256',
    `auth_file = ${workspace.write('users.txt', `"${USER}" "${verifier}"\n`)}`,
    'client_tls_sslmode = prefer',
    'client_tls_key_file = key',
    'client_tls_cert_file = cert',
    `default_pool_size = ${POOL_SIZE}`,
    `max_db_connections = ${DATABASE_CAP}`,
    'log_connections = 1',
    ...more,
  ];
  return workspace.write('pooler.ini', `${lines.join('\n')}\n`);
}

function refusals(cluster: Cluster): number {
  return readFileSync(cluster.logFile, 'latin1').match(/too many connections/g)?.length ?? 0;
}

/** A client that was lost may have one commit more, which it never heard of. */
async function checkLedger(
  direct: pg.Client,
  outcomes: readonly Outcome[],
  lossy: boolean,
): Promise<string[]> {
  const { rows } = await direct.query(
    'SELECT tag, count(*)::int, count(DISTINCT n)::int AS different, max(n) FROM ledger GROUP BY tag',
  );
  return outcomes
    .flatMap(({ commits }) => [...commits])
    .flatMap(([tag, acknowledged]) => {
      const { count = 0, different = 0, max = 0 } = rows.find((row) => row.tag === tag) ?? {};
      const right =
        count === different &&
        count === max &&
        (count === acknowledged || (lossy && count === acknowledged + 1));
      return right ? [] : `${tag} has ${count} rows, ${different} different, for ${acknowledged} commits`;
    });
}

function report(title: string, outcomes: readonly Outcome[], startMs: number): void {
  const longest = (waits: Outcome['waits'], fromMs: number, toMs: number): string =>
    waits.length === 0
      ? ''
      : waits
          .reduce(
            (most, [atMs, tookMs]) => (atMs >= fromMs && atMs < toMs ? Math.max(most, tookMs) : most),
            0,
          )
          .toFixed(0);
  printTable(
    [title, 'Commits', 'Errors', 'Longest wait before, ms', 'During restarts, ms'],
    outcomes.map(({ name, commits, errors, waits }) => [
      name,
      [...commits.values()].reduce((sum, count) => sum + count, 0) || '',
      errors.length,
      longest(waits, startMs - QUIET_MS, startMs),
      longest(waits, startMs, Number.POSITIVE_INFINITY),
    ]),
  );
}

async function main(options: Options): Promise<void> {
  // The workspace knows only the first of the pooler's processes. The others are ended as this one exits.
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));
  const hba = `host all ${SUPERUSER} ${LOOPBACK}/32 trust\nhost all all ${LOOPBACK}/32 scram-sha-256`;
  const cluster = await Cluster.start(await ensurePostgres(), { hba });
  await cluster.sql(`CREATE ROLE ${USER} LOGIN PASSWORD '${PASSWORD}' CONNECTION LIMIT ${DATABASE_CAP};
    CREATE TABLE ledger (tag text, n int); GRANT ALL ON ledger TO ${USER}`);
  console.log(`${describeMachine()}, PostgreSQL ${cluster.version}, transport ${options.transport}`);
  const faults: string[] = [];
  for (const scenario of SCENARIOS)
    if (new RegExp(options.only ?? '').test(scenario.title))
      faults.push(...(await run(cluster, scenario, options)));
  await cluster.stop();
  if (faults.length > 0) throw new Error(faults.join('\n'));
}

await runCommand(
  new Command('npm run bench:restart --')
    .option('--restarts <n>', 'how many in a row', positiveInteger, 10)
    .option('--rate <n>', 'transactions a second of each pgbench', positiveInteger, 500)
    .option('--silent <n>', 'clients that send nothing meanwhile', positiveInteger, 100)
    .option('--transport <name>', 'auto, native or node', 'auto')
    .option('--only <pattern>', 'the scenarios whose titles match')
    .action(main),
);
