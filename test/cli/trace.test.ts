import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { formatMessage } from '../../src/client/index.js';
import { Caller, mockServer, PASSWORD } from '../support/libpq.js';
import { cstring, message, query } from '../support/messages.js';
import { moduleLibrary } from '../support/module.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';

const PROGRAM = fileURLToPath(new URL('../../dist/cli.js', import.meta.url));

const postgres = usePostgres(
  `CREATE ROLE scram LOGIN PASSWORD '${PASSWORD}'; CREATE ROLE clear LOGIN PASSWORD '${PASSWORD}';
   SET password_encryption = md5; CREATE ROLE hashed LOGIN PASSWORD '${PASSWORD}'; CREATE TABLE t (n int)`,
  {
    settings: { shared_preload_libraries: moduleLibrary() },
    hba: 'host all postgres 127.0.0.1/32 trust\nhost all clear 127.0.0.1/32 password\nhost all all 127.0.0.1/32 md5',
  },
);

const url = (user = 'postgres', port = postgres.port) =>
  `postgres://${user}:${PASSWORD}@127.0.0.1:${port}/postgres`;

function start(...args) {
  const child = spawn(process.execPath, [PROGRAM, 'trace', ...args], {
    env: new Caller(postgres.cluster).env,
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr']) {
    child[name].setEncoding('utf8').on('data', (data) => {
      output[name] += data;
    });
  }
  const ended = once(child, 'close').then(([status]) => ({
    status,
    ...output,
    lines: output.stdout.split('\n').slice(0, -1),
  }));
  return { child, ended };
}

const trace = (...args) => start(...args).ended;
const afterStartUp = (lines) =>
  lines.slice(lines.findIndex((line) => line.startsWith('< ReadyForQuery')) + 1);

test('the simple protocol is printed, errors and COPY included', async () => {
  const { status, lines } = await trace(
    url(),
    String.raw`SELECT E'a\n\x1b' AS t`,
    'SELECT 1/0',
    'COPY t FROM STDIN',
  );
  expect(status).toBe(0);
  expect(lines.slice(0, 4)).toEqual([
    '> SSLRequest',
    '< EncryptionAnswer N',
    '> StartupMessage 3.0 user="postgres" database="postgres" client_encoding="UTF8"',
    '< Authentication Ok',
  ]);
  expect(afterStartUp(lines)).toEqual([
    String.raw`> Query "SELECT E'a\\n\\x1b' AS t"`,
    '< RowDescription ("t" type=25 size=-1 modifier=-1)',
    String.raw`< DataRow ["a\n\u001b"]`,
    '< CommandComplete "SELECT 1"',
    '< ReadyForQuery I',
    '> Query "SELECT 1/0"',
    expect.stringMatching(/^< ErrorResponse .*C=22012 M="division by zero"/),
    '< ReadyForQuery I',
    '> Query "COPY t FROM STDIN"',
    '< CopyInResponse text columns=[text]',
    expect.stringMatching(/^> CopyFail/),
    expect.stringMatching(/^< ErrorResponse .*C=57014/),
    '< ReadyForQuery I',
    '> Terminate',
  ]);
});

const STATEMENT = 'Parse Bind Describe Execute';
const FAILURE = 'ParseComplete ErrorResponse ReadyForQuery';
const RESULT = 'ParseComplete BindComplete RowDescription DataRow CommandComplete ReadyForQuery';

test.each([
  ['--extended', `${STATEMENT} Sync ${FAILURE} ${STATEMENT} Sync ${RESULT} Terminate`],
  ['--pipeline', `${STATEMENT} ${STATEMENT} Sync ${FAILURE} Terminate`],
])('%s', async (flag, expected) => {
  const { lines } = await trace(flag, url(), 'SELECT 1/0', 'SELECT 1');
  expect(
    afterStartUp(lines)
      .map((line) => line.split(' ')[1])
      .join(' '),
  ).toBe(expected);
});

test('--rich prints the pairs, and --hex the bytes', async () => {
  const { stdout } = await trace(
    '--rich',
    '--hex',
    url(),
    'CREATE TEMP TABLE x ()',
    "SET application_name = 'a b'",
  );
  expect(stdout).toMatch(/^< ReadyForQuery I T=0 H=0 .*\n {4}5a 00 00 .*^< ReadyForQuery I T=1 H=0 /ms);
  expect(stdout).toMatch(/> Terminate\n {4}58 00 00 00 04\n$/);
  expect(stdout).not.toContain('malformed');
});

test('--json gives the bytes, less passwords and proofs', async () => {
  const { lines } = await trace(
    '--json',
    url('scram'),
    'SELECT 1',
    `ALTER ROLE scram PASSWORD '${PASSWORD}' '${PASSWORD}'`,
  );
  const messages = lines.map((line) => JSON.parse(line));
  expect(messages).toContainEqual({
    direction: 'sent',
    name: 'Query',
    text: '"SELECT 1"',
    hex: query('SELECT 1').toString('hex'),
  });
  expect(messages.filter(({ hex }) => hex === null).map(({ name }) => name)).toEqual([
    'Password',
    'Password',
    'Authentication',
    'Query',
    'ErrorResponse',
  ]);
  expect(messages.map(({ text, hex }) => text + Buffer.from(hex ?? '', 'hex')).join()).not.toMatch(
    /hunter2|,p=|v=\S{43}=/,
  );
});

test.each(['scram', 'hashed', 'clear'])("the library's trace of %s has no password", async (user) => {
  const seen: string[] = [];
  const client = await new Caller(postgres.cluster).connect(url(user), {
    trace: (traced) => seen.push(`${formatMessage(traced)} ${traced.bytes}`),
  });
  await client.query('SELECT $1::int', [7]);
  await client.query("SELECT 1 FROM (SELECT '' AS password) AS users WHERE password = $1", [PASSWORD]);
  await client.close();
  expect(seen).toContain('> Password (withheld) undefined');
  expect(seen.filter((line) => line.startsWith('< ReadyForQuery'))).toHaveLength(3);
  expect(seen.join()).toContain('< DataRow ["7"]');
  expect(seen.join()).not.toMatch(/hunter2|md5[\da-f]{32}|,p=/);
});

const SAME = {
  status: 0,
  stdout: expect.stringMatching(/^The servers sent the same \d+ messages\.\n$/),
  stderr: '',
};

test('--against passes over process ids, keys and nonces', async () => {
  expect(await trace(url('scram'), 'LISTEN c', 'NOTIFY c', '--against', url('scram'))).toMatchObject(SAME);
});

test('--against finds the pooler equal to its server', async () => {
  const { port } = await startTestPooler(postgres);
  const statements = ['SELECT 1', "SET TimeZone = 'Asia/Tokyo'", 'SELECT 1/0'];
  expect(await trace('--extended', url(), ...statements, '--against', url('postgres', port))).toMatchObject(
    SAME,
  );
});

test('--against prints what differs, and exits with 1', async () => {
  expect(
    await trace(url(), 'SELECT 1', 'SHOW work_mem', '--against', `${url()}?options=-cwork_mem%3D7MB`),
  ).toMatchObject({
    status: 1,
    lines: ['first  step 2 < DataRow ["4MB"]', 'second step 2 < DataRow ["7MB"]'],
    stderr: 'pgtether: the servers differ\n',
  });
});

test("a server's refusal stays on one line", async () => {
  const refusal = message('E', ...['SFATAL', 'C28000', 'Mno\n\x1b[2J', ''].map(cstring));
  const port = await mockServer((socket) => socket.end(refusal));
  expect(await trace(`${url('app', port)}?sslmode=disable`)).toMatchObject({
    status: 1,
    stderr: 'pgtether: no\\u000a\\u001b[2J\n',
  });
});

test('it stops quietly when its reader leaves', async () => {
  const { child, ended } = start(url(), 'SELECT generate_series(1, 100000)', 'INSERT INTO t VALUES (1)');
  await once(child.stdout, 'data');
  child.stdout.destroy();
  expect(await ended).toMatchObject({ status: 0, stderr: '' });
  expect(await postgres.admin.value('SELECT count(*) FROM t')).toBe('0');
});
