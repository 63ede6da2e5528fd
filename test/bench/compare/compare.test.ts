import { type ChildProcess, execFile } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { InstructionDriver } from '../../../src/bench/compare/instructions.js';
import { readResults } from '../../../src/bench/compare/stored-results.js';
import { parseLoadFlags } from '../../../src/bench/driver/flags.js';
import { type Cluster, startCluster } from '../../support/cluster.js';
import { createSandbox } from '../../support/sandbox.js';
import { until } from '../../support/until.js';

const CLI = fileURLToPath(new URL('../../../dist/cli.js', import.meta.url));
const PASSWORD = 'open-sesame';
const TWO_ROUNDS = ['--rounds', '2', '--warm-up', '0'];

interface Outcome {
  readonly status: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

let cluster: Cluster;
let url: string;

beforeAll(async () => {
  cluster = await startCluster({ hba: 'host all all 127.0.0.1/32 scram-sha-256' });
  await cluster.sql(`alter role postgres password '${PASSWORD}'`);
  url = `postgres://postgres:${PASSWORD}@127.0.0.1:${cluster.port}/postgres`;
});
afterAll(() => cluster.stop());

function compare(cwd: string, ...args: string[]): Promise<Outcome> & { child: ChildProcess } {
  // Whatever a test leaves unsaid leads to its own server.
  const env = {
    PATH: process.env.PATH,
    PGHOST: '127.0.0.1',
    PGPORT: String(cluster.port),
    PG_BIN: cluster.bin,
  };
  let child!: ChildProcess;
  const outcome = new Promise<Outcome>((resolve) => {
    child = execFile(process.execPath, [CLI, 'compare', ...args], { cwd, env }, (_, stdout, stderr) =>
      resolve({ status: child.exitCode, stdout, stderr }),
    );
  });
  return Object.assign(outcome, { child });
}

/** Returns a directory with the scenario in it as s.json. */
function withScenario(scenario: object): string {
  const directory = createSandbox();
  const base = {
    title: 'test',
    target: url,
    flags: '-n -t 1',
    warmUp: 0,
    variants: [{ name: 'a' }, { name: 'b' }],
  };
  writeFileSync(join(directory, 's.json'), JSON.stringify({ ...base, ...scenario }));
  return directory;
}

test('variants from the command line are reported in every format, without the password, and again from JSON', async () => {
  const directory = createSandbox();
  writeFileSync(join(directory, 'one.sql'), 'select 1');
  const files = ['--json', 'r.json', '--markdown', 'r.md', '--html', 'r.html'];
  const pairs = `user=postgres password=${PASSWORD}`;
  const variants = ['--variant', `a=${pairs}`, '--variant', `b=-t 1 ${url}`];
  const measure = ['--metrics', 'transactions,p99', ...TWO_ROUNDS];
  const run = await compare(
    directory,
    ...variants,
    ...measure,
    ...files,
    '--',
    '-n',
    '-f',
    'one.sql',
    '-t',
    '4',
  );
  expect(run).toMatchObject({ status: 0, stderr: expect.stringContaining('round 2/2, a: 4 transactions') });
  expect(readResults(join(directory, 'r.json'))).toMatchObject({
    rounds: [
      ['a', 'b'],
      ['b', 'a'],
    ],
    series: [{ ratios: [{ ratio: expect.closeTo(0.25), verdict: 'worse' }] }, { metric: 'p99 latency' }],
  });
  const written = ['r.json', 'r.md', 'r.html'].map((name) => readFileSync(join(directory, name), 'utf8'));
  for (const text of [run.stdout, run.stderr, ...written]) expect(text).not.toContain(PASSWORD);

  const render = (percent: string): Promise<Outcome> =>
    compare(directory, '--render', 'r.json', '--threshold', percent);
  expect(await render('70')).toMatchObject({ status: 2, stdout: run.stdout });
  expect(await render('80')).toMatchObject({ status: 0, stdout: run.stdout });
});

describe.each(['pgtether', 'pgbench'])('driven by %s', (driver) => {
  test('readers run for as long as writers do, and each group is reported apart', async () => {
    // A writer cannot finish until a reader has been at work.
    const wait =
      'do $$ begin while not exists (select from seen) loop perform pg_sleep(0.002); end loop; end $$';
    const directory = withScenario({
      rounds: 1,
      metrics: ['transactions'],
      setup: [{ sql: ['drop table if exists seen', 'create table seen ()'] }],
      beforeEach: [{ sql: 'truncate seen' }],
      groups: [
        { name: 'writers', clients: 2, flags: '-t 300', script: wait, metrics: ['transactions', 'seconds'] },
        { name: 'readers', untilOthersEnd: true, script: 'insert into seen default values' },
      ],
      variants: [
        { name: 'a' },
        { name: 'b', published: [{ group: 'writers', metric: 'seconds', text: '97%' }] },
      ],
    });
    const run = await compare(
      directory,
      's.json',
      '--driver',
      driver,
      '--scale-down',
      '100',
      '--json',
      'r.json',
    );
    expect(run).toMatchObject({ status: 0 });
    const { series, variants } = readResults(join(directory, 'r.json'));
    expect(variants[0]?.groups[0]?.driver).toContain(driver);
    expect(series).toMatchObject([
      { group: 'writers', samples: [{ values: [6] }, { values: [6] }] },
      { group: 'writers', ratios: [{ published: '97%' }] },
      {
        group: 'readers',
        samples: [{}, { values: [Number(await cluster.sql('select count(*) from seen'))] }],
      },
    ]);
  });

  test('a client that aborts is an error, which ends the other groups and keeps the finished rounds', async () => {
    const directory = withScenario({
      setup: [{ sql: 'drop sequence if exists runs; create sequence runs' }],
      groups: [
        { name: 'faulty', script: "select 1 / (3 - nextval('runs'))" },
        { name: 'endless', untilOthersEnd: true, script: 'select 1' },
      ],
    });
    const run = await compare(directory, 's.json', '--driver', driver, '--json', 'r.json');
    expect(run.status).toBe(1);
    expect(run.stderr).toMatch(/pgtether: variant b: group faulty: .*division by zero/s);
    expect(readResults(join(directory, 'r.json'))).toMatchObject({
      rounds: [['a', 'b']],
      series: [{ ratios: [] }, { ratios: [] }],
    });
    expect(run.stdout).toMatch(/^b aborted, and is compared with no other variant: .*division by zero/m);
    expect(run.stdout).not.toMatch(/Interrupted|is better than|is worse than/);
    const judged = await compare(directory, '--render', 'r.json', '--threshold', '5');
    expect(judged).toMatchObject({
      status: 1,
      stdout: run.stdout,
      stderr: expect.stringContaining('variant b'),
    });
  });

  test('Ctrl-C reports the finished rounds', async () => {
    await cluster.sql('drop sequence if exists steps; create sequence steps');
    const directory = withScenario({
      script: "select nextval('steps')",
      rounds: 10_000,
    });
    const running = compare(directory, 's.json', '--driver', driver, '--json', 'r.json');
    await until(async () => Number(await cluster.sql('select last_value from steps')) >= 3);
    running.child.kill('SIGINT');
    expect(await running).toMatchObject({
      status: 130,
      stderr: expect.stringContaining('interrupted after'),
    });
    const { rounds, series } = readResults(join(directory, 'r.json'));
    expect(series[0]?.samples.map(({ values }) => values.length)).toEqual([rounds.length, rounds.length]);
  });
});

test("set-up makes databases and pgbench's tables, and a group is spread over them", async () => {
  const databases = { prefix: 'Shop ', count: 2 };
  const directory = withScenario({
    rounds: 1,
    setup: [{ databases, initialize: 1 }],
    groups: [{ name: 'clients', clients: 4, databases }],
  });
  expect(await compare(directory, 's.json')).toMatchObject({ status: 0 });
  for (const name of ['Shop 1', 'Shop 2']) {
    expect(await cluster.sql('select count(*) from pgbench_history', name)).toBe('4');
  }
  const refused = await compare(directory, 's.json', '--driver', 'pgbench');
  expect(refused.stderr).toContain('pgbench cannot spread its clients over several databases');
});

test.each([
  [['s.json', '--html', 'missing/r.html'], '--html: cannot write missing/r.html: no such file or directory'],
  [['s.json', '--json', 's.json'], 'the command names it twice'],
  [['s.json', '--', `--password=${PASSWORD}`], "unknown option '--password'"],
  [['s.json', '--pgbench', './missing'], './missing is not a pgbench that runs'],
  [
    ['--variant', 'a=x', '--variant', `postgres://u:${PASSWORD}@127.0.0.1/d?port=1`],
    '--variant takes NAME=VALUE',
  ],
])('%j is refused before the set-up', async (args, message) => {
  const { status, stderr } = await compare(withScenario({ setup: [{ sql: 'not SQL' }] }), ...args);
  expect(status).toBe(1);
  expect(stderr).toContain(message);
  expect(stderr).not.toContain(PASSWORD);
});

test.runIf(process.platform === 'linux')(
  "a backend's fixed cost cancels from its count per statement",
  async () => {
    await cluster.sql('create table work (pid int default pg_backend_pid())');
    const script = join(createSandbox(), 'work.sql');
    writeFileSync(script, 'insert into work select from generate_series(1, 6);\nselect 1;');
    // It counts rows in place of instructions, since few machines that run tests have a way to count those.
    const driver = new InstructionDriver({
      name: 'rows',
      watch: async (pid) => async () =>
        5000 + Number(await cluster.sql(`select count(*) from work where pid = ${pid}`)),
    });
    const load = driver.adapt(parseLoadFlags(['-f', script, '-c', '8', '-T', '60', url]));
    const options = { signal: new AbortController().signal, onStart: async (): Promise<void> => {} };
    expect(await driver.run(load, options)).toEqual({ instructions: 3 });
  },
);

test('failed transactions are reported, and a variant that has any gets no elapsed time', async () => {
  await cluster.sql(`create sequence flips; create function flaky() returns void language plpgsql
    as $$ begin if nextval('flips') % 2 = 0 then raise serialization_failure; end if; end $$`);
  const variants = [
    { name: 'a', script: 'select 1' },
    { name: 'b', script: 'select flaky()' },
  ];
  const directory = withScenario({ flags: '-n -t 2', metrics: ['seconds'], rounds: 1, variants });
  const { stdout } = await compare(directory, 's.json', '--json', 'r.json');
  expect(stdout).toContain('In b, 1 of 2 transactions failed or were skipped.');
  expect(readResults(join(directory, 'r.json')).series[0].samples.map(({ variant }) => variant)).toEqual([
    'a',
  ]);
});

test('a target whose options have several settings is not taken for flags', async () => {
  const directory = createSandbox();
  writeFileSync(join(directory, 'set.sql'), "select current_setting('app.a'), current_setting('app.b')");
  const target = `dbname=postgres user=postgres password=${PASSWORD} options='-c app.a=1 -c app.b=2'`;
  const variants = ['--variant', `a=${target}`, '--variant', `b=-M prepared "${target}"`];
  const run = await compare(directory, ...variants, '--rounds=1', '--warm-up=0', '--', '-nt1', '-fset.sql');
  expect(run.status, run.stderr).toBe(0);
});
