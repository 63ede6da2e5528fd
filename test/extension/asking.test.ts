/** Who gets the rich message, and that nobody else can tell that the module is there. */

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { extended, functionCall, query, sync } from '../support/messages.js';
import { moduleLibrary } from '../support/module.js';
import { usePostgres } from '../support/postgres.js';
import { psql, runProgram } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { createSandbox } from '../support/sandbox.js';
import { errorsOf, type Message } from '../support/transcript.js';
import { until } from '../support/until.js';
import { pairsOf } from './pairs.js';
import { login, RichSession, readiesOf, SETTING, useModule } from './rich-session.js';

const shared = useModule('CREATE ROLE clerk LOGIN');
/** Has the module only for the role `preloader`. */
const stock = usePostgres(`
  CREATE ROLE clerk LOGIN;
  CREATE ROLE preloader LOGIN SUPERUSER;
  ALTER ROLE preloader SET session_preload_libraries = '${moduleLibrary()}'`);

const PLAIN = [Buffer.from('I')];
const BACKEND_PID_OID = 2026;
const ALWAYS = [...'THPSNAL'];

const keysOf = (messages: Message[]) => readiesOf(messages).map((body) => Object.keys(pairsOf(body)));

async function expectPlain(client: RawClient) {
  expect(readiesOf(client.greeting)).toEqual(PLAIN);
  expect(readiesOf(await client.exchange(query('SELECT 1')))).toEqual(PLAIN);
}

describe.each([
  ['shared_preload_libraries', shared, 'postgres'],
  ['session_preload_libraries', stock, 'preloader'],
])('loaded by %s', (_, postgres, user) => {
  test.each([
    ['a start-up parameter', { [SETTING]: 'rich' }],
    ['options', { options: `-c ${SETTING}=rich` }],
  ])('every ReadyForQuery is rich when asked for by %s', async (_, parameters) => {
    const client = await login(postgres.port, { user, ...parameters });
    const replies = await client.exchange(
      query(''),
      extended('SELECT 1'),
      sync,
      sync,
      functionCall(BACKEND_PID_OID),
      query('BEGIN'),
      query('nonsense'),
      query('ROLLBACK'),
    );
    const all = [...client.greeting, ...replies];
    expect(keysOf(all)).toEqual(Array(8).fill(ALWAYS));
    expect(readiesOf(all).map((body) => body.toString('latin1', 0, 1))).toEqual([...'IIIIITEI']);
  });

  test('the flags work', async () => {
    const session = await RichSession.login(postgres.port, { user });
    await session.run('CREATE TEMP TABLE cart (); PREPARE one AS SELECT 1; LISTEN bell; SET work_mem = 99');
    expect(session.flags).toBe('TSN');
    expect(Object.keys(session.settings)).toEqual(['work_mem']);
    await session.run('DISCARD ALL');
    expect(session.flags).toBe('');
  });

  test.each([{}, { [SETTING]: 'plain' }])(
    'with %j, every byte is as from a stock server',
    async (parameters) => {
      const converse = async (port: number, extra: Record<string, string>) => {
        const client = await login(port, { user, ...extra });
        const replies = await client.exchange(
          query('SELECT 1'),
          extended('SELECT $1::int', '2'),
          sync,
          query('SELECT 1/0'),
        );
        // Only the cancel key is the session's own.
        return [...client.greeting, ...replies].map(({ type, body }) => [
          type,
          type === 'K' ? body.length : body,
        ]);
      };
      const withModule = await converse(postgres.port, parameters as Record<string, string>);
      // The same user must log in, since the greeting names it.
      await stock.admin.rows('ALTER ROLE preloader RESET session_preload_libraries');
      onTestFinished(async () => {
        await stock.admin.rows(`ALTER ROLE preloader SET session_preload_libraries = '${moduleLibrary()}'`);
      });
      expect(withModule).toEqual(await converse(stock.port, {}));
    },
  );

  test.each([
    `SET ${SETTING} = rich`,
    `SET LOCAL ${SETTING} = rich`,
    `SELECT set_config('${SETTING}', 'rich', false)`,
  ])('%s is an error, and the session lives', async (sql) => {
    const client = await login(postgres.port, { user });
    const replies = await client.exchange(query(sql));
    expect(errorsOf(replies)).toMatchObject([{ S: 'ERROR', M: expect.stringContaining(SETTING) }]);
    expect(readiesOf(replies)).toEqual(PLAIN);
    await expectPlain(client);
  });

  test('a rich session stays rich', async () => {
    const session = await RichSession.login(postgres.port, { user });
    await session.fail(`SET ${SETTING} = plain`);
    expect(Object.keys(await session.run('RESET ALL', 'DISCARD ALL'))).toEqual(
      expect.arrayContaining(ALWAYS),
    );
    expect(await session.value(`SHOW ${SETTING}`)).toBe('rich');
  });

  test('a parallel query works in a rich session', async () => {
    const session = await RichSession.login(postgres.port, { user });
    await session.run(
      `SET ${postgres.cluster.version < 16 ? 'force_parallel_mode' : 'debug_parallel_query'} = on`,
    );
    const plan = await session.rows('EXPLAIN ANALYZE SELECT count(*) FROM pg_class');
    expect(plan.join()).toContain('Workers Launched: 1');
    expect(Object.keys(session.pairs)).toEqual(ALWAYS);
  });

  test.each(['true', 'database'])('a walsender (replication=%s) stays plain', async (replication) => {
    const client = await login(postgres.port, { user, replication, [SETTING]: 'rich' });
    const replies = await client.exchange(query('IDENTIFY_SYSTEM'));
    expect(readiesOf([...client.greeting, ...replies])).toEqual([...PLAIN, ...PLAIN]);
  });
});

test('an ordinary user may ask', async () => {
  expect(Object.keys((await RichSession.login(shared.port, { user: 'clerk' })).pairs)).toEqual(ALWAYS);
});

test('a value that is neither plain nor rich is refused by name', async () => {
  const client = await RawClient.attempt(shared.port, { [SETTING]: 'lavish' });
  expect(errorsOf(client.greeting)).toMatchObject([{ S: 'FATAL', M: expect.stringContaining('lavish') }]);
});

test('neither a plain nor a rich session gets a ParameterStatus that a stock server does not send', async () => {
  const reported = ({ greeting }: RawClient) => greeting.filter(({ type }) => type === 'S');
  const expected = reported(await login(stock.port));
  expect(reported(await login(shared.port))).toEqual(expected);
  expect(reported(await login(shared.port, { [SETTING]: 'rich' }))).toEqual(expected);
});

test.each([
  ['the start-up packet', { [SETTING]: 'rich' }, ''],
  ['a SET', {}, `SET ${SETTING} = rich`],
])('a LOAD does not act on what %s asked for before it', async (_, parameters, sql) => {
  const client = await login(stock.port, parameters);
  await client.rows(sql);
  const replies = await client.exchange(query(`LOAD '${moduleLibrary()}'`));
  expect(errorsOf(replies)).toEqual([]);
  expect(readiesOf(replies)).toEqual(PLAIN);
  await client.rows('RESET ALL');
  await expectPlain(client);
});

describe('stock libpq', () => {
  test('psql lives on after a SET of the setting', async () => {
    const script = `SET ${SETTING} = rich;\nSELECT 'alive';`;
    const { stdout, stderr } = await runProgram(shared, 'psql', shared, ['-XAtqw'], script);
    expect(stderr).toContain('ERROR');
    expect(stdout).toBe('alive\n');
  });

  test.each(['simple', 'extended', 'prepared'])('pgbench runs with the %s protocol', async (protocol) => {
    const args = ['-n', '-t', '20', '-M', protocol, '-f', '-'];
    const outcome = await runProgram(shared, 'pgbench', shared, args, '\\set n 7\nSELECT :n::int;');
    expect(outcome).toMatchObject({ ok: true, stdout: expect.stringContaining('processed: 20/20') });
  });

  test('psql imports and exports a large object', async () => {
    const [original, copy] = [join(createSandbox(), 'original'), join(createSandbox(), 'copy')];
    writeFileSync(original, Buffer.alloc(100_000, '\0\x01Z large'));
    const outcome = await psql(shared, shared, `\\lo_import '${original}'\n\\lo_export :LASTOID '${copy}'`);
    expect(outcome).toMatchObject({ ok: true, stderr: '' });
    expect(readFileSync(copy).equals(readFileSync(original))).toBe(true);
  });
});

describe('a default of rich reaches no client', () => {
  test.each(['ROLE clerk', 'DATABASE postgres', 'SYSTEM'])('from ALTER %s', async (target) => {
    // It may be refused or ignored.
    await shared.admin.exchange(
      query(`ALTER ${target} SET ${SETTING} = rich`),
      query('SELECT pg_reload_conf()'),
    );
    await expectPlain(await login(shared.port, { user: 'clerk' }));
  });

  test('from a role whose defaults were stored before the module was loaded', async () => {
    await stock.admin.rows(`ALTER ROLE preloader SET ${SETTING} = rich`);
    await expectPlain(await login(stock.port, { user: 'preloader' }));
  });

  test('from postgresql.conf, after a reload or a restart', async () => {
    const { cluster, admin, port } = shared;
    const file = String(await admin.value('SHOW config_file'));
    const rich = await RichSession.login(port);
    writeFileSync(file, `${SETTING} = rich\nwork_mem = 5MB\n`, { flag: 'a' });
    await admin.rows('SELECT pg_reload_conf()');
    await until(async () => (await admin.value('SHOW work_mem')) === '5MB');
    await expectPlain(admin);
    await expectPlain(await login(port));
    expect(Object.keys(await rich.run('SELECT 1'))).toEqual(ALWAYS);

    await cluster.halt();
    await cluster.resume();
    await expectPlain(await login(port));
    expect(Object.keys((await RichSession.login(port)).pairs)).toEqual(ALWAYS);
  });
});
