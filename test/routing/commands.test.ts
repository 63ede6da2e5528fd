/** The statements that the pooler answers itself. */

import pg from 'pg';
import { describe, expect, onTestFinished, test } from 'vitest';
import { parseLsn } from '../../src/wire/lsn.js';
import {
  bind,
  closeStatement,
  describePortal,
  describeStatement,
  execute,
  extended,
  flush,
  invoke,
  parse,
  query,
  sync,
} from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { psql } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { PATIENT_WAIT, replicaReads, untilServing, useReplicas } from '../support/replicas.js';
import { errorsOf, type Message, rowsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';

const set = useReplicas(2, 'CREATE TABLE counter AS SELECT 0 AS n');
const { primary } = set;
const [standby, spare] = [set.standby(0), set.standby(1)];

const WRITE = 'UPDATE counter SET n = n + 1 RETURNING n';
const READ = 'SELECT n FROM counter';
const SHOW_LSN = 'SHOW pgtether.lsn';
const CONSISTENCY = 'pgtether.read_consistency';
const NEVER = 'FF/0';
const BRIEFLY = "TIMEOUT '10ms'";
const waitFor = (lsn, options = '') => `WAIT FOR LSN '${lsn}'${options && ` WITH (${options})`}`;
const REACHED = waitFor('0/1');

const startPooler = (settings = {}) => set.startPooler({ replicas: [standby], settings });
const login = async (settings = {}, parameters = {}) => (await startPooler(settings)).login(parameters);
const typesOf = (messages: Message[]) => messages.map(({ type }) => type).join('');
const failure = async (client: RawClient, ...messages: Buffer[]) =>
  errorsOf(await client.exchange(...messages))[0];

/** A write around the pooler, and a position that covers it. */
async function writeDirectly() {
  const n = await primary.admin.value(WRITE);
  return { n, lsn: await primary.admin.value('SELECT pg_current_wal_lsn()') };
}

/** Returns once the wait has begun: a later one, by another client, has timed out. */
async function beginWaiting(client: RawClient, witness: RawClient, ...messages: Buffer[]) {
  client.send(...messages);
  expect(await witness.value(waitFor(NEVER, `${BRIEFLY}, NO_THROW`))).toBe('timeout');
}

const FORMS: Record<string, (sql: string) => Buffer[][]> = {
  simple: (sql) => [[query(sql)]],
  extended: (sql) => [
    [extended(sql), sync],
    [invoke(''), sync],
  ],
  undescribed: (sql) => [[parse('', sql), bind(''), execute(), sync]],
  binary: (sql) => [[parse('', sql), bind('', [], { binary: true }), describePortal(), execute(), sync]],
  named: (sql) => [
    [closeStatement('s'), parse('s', sql), invoke('s'), sync],
    [invoke('s'), sync],
  ],
  'described first': (sql) => [
    [parse('', sql), describeStatement(), sync],
    [bind(''), execute(), sync],
  ],
  'among queries': (sql) => [[query('SELECT 1'), query(sql), query(sql), query('SELECT 2')]],
  'in a segment': (sql) => [[extended('SELECT 1'), extended(sql), extended(sql), extended('SELECT 2'), sync]],
};

const SITUATIONS = [
  { name: 'with no server' },
  { name: 'in a transaction', setUp: 'BEGIN' },
  { name: 'in a failed transaction', setUp: 'BEGIN; SELECT 1 / 0' },
  { name: 'pinned', setUp: 'CREATE TEMP TABLE pin ()' },
  { name: 'in session mode', settings: { pool_mode: 'session' }, setUp: 'SELECT 1' },
];

describe.each(SITUATIONS)('$name', ({ settings, setUp = '' }) => {
  test("every form of a command gets the messages that a server's own SHOW gets", async () => {
    const client = await login(settings);
    const direct = await RawClient.login(primary.port, { application_name: 'model' });
    onTestFinished(() => direct.vanish());
    for (const session of [client, direct]) await session.exchange(query(setUp));
    const commands = [
      [REACHED, 'status', 'success', 'WAIT'],
      [`SHOW ${CONSISTENCY}`, CONSISTENCY, 'cluster', 'SHOW'],
    ];
    for (const [sql, column, value, tag] of commands) {
      for (const [form, flightsOf] of Object.entries(FORMS)) {
        const run = async (session: RawClient, text: string) => {
          const replies: Message[] = [];
          for (const flight of flightsOf(text)) replies.push(...(await session.exchange(...flight)));
          return transcribe(replies).join('\n');
        };
        const model = await run(direct, 'SHOW application_name');
        const expected = model
          .replaceAll('application_name', column)
          .replaceAll('model', value)
          .replaceAll('SHOW', tag);
        expect(await run(client, sql), `${form}: ${sql}`).toBe(expected);
      }
    }
  });
});

describe('errors', () => {
  test.each([
    [
      waitFor(NEVER, BRIEFLY),
      '57014',
      /^timed out while waiting for target LSN FF\/00000000 to be replayed; current standby_replay LSN 0\/0[\dA-F]{7}$/,
    ],
    [waitFor('0/xyz'), '22P02', /^invalid input syntax for type pg_lsn: "0\/xyz"$/],
    [
      `SET ${CONSISTENCY} = strong`,
      '22023',
      /^invalid value for parameter "pgtether.read_consistency": "strong"$/,
    ],
  ])('%s fails its segment or transaction, and nothing more', async (sql, C, message) => {
    const client = await login();
    const before = await client.value(READ);
    const error = { S: 'ERROR', C, M: expect.stringMatching(message) };
    expect(await failure(client, query(sql))).toMatchObject(error);
    expect(await failure(client, extended(sql), sync)).toMatchObject(error);
    const segment = await client.exchange(extended(WRITE), extended(sql), extended(WRITE), sync);
    expect([errorsOf(segment), rowsOf(segment).length, client.status]).toMatchObject([[error], 1, 'I']);
    expect(await failure(client, query('BEGIN'), query(WRITE), query(sql))).toMatchObject(error);
    expect(client.status).toBe('E');
    await client.rows('COMMIT');
    expect(await client.value(READ)).toBe(before);
  });

  test('a command behind an error in its segment is skipped', async () => {
    const client = await login();
    expect(typesOf(await client.exchange(extended('SELECT nothing'), extended(waitFor(NEVER)), sync))).toBe(
      'EZ',
    );
  });

  test('a transaction that keeps its snapshot is not told that it has the position', async () => {
    const client = await (await startTestPooler(standby)).login();
    const begin = 'BEGIN ISOLATION LEVEL REPEATABLE READ';
    for (const messages of [
      [query(`${begin}; ${READ}`), query(REACHED)],
      [extended(begin), extended(REACHED), sync],
    ]) {
      expect(await failure(client, ...messages)).toMatchObject({
        C: '55000',
        D: expect.stringContaining('isolation level'),
      });
      expect(client.status).toBe('E');
      await client.rows('ROLLBACK');
    }
  });

  test('a parameter in place of the position is a syntax error', async () => {
    const client = await login();
    const replies = await client.exchange(extended('WAIT FOR LSN $1', '0/1'), sync);
    expect([typesOf(replies), errorsOf(replies)[0]?.M]).toEqual(['EZ', 'syntax error at or near "$1"']);
  });
});

describe('waiting', () => {
  test('ends when the replica has the position, and needs no server', async () => {
    const pooler = await startPooler({ default_pool_size: 1 });
    const [client, witness, holder] = [await pooler.login(), await pooler.login(), await pooler.login()];
    await standby.pauseReplay();
    const { lsn } = await writeDirectly();
    await client.exchange(parse('wait', waitFor(lsn)), sync);
    await holder.rows('BEGIN; SELECT 1');
    await beginWaiting(client, witness, invoke('wait'), sync);
    expect(rowsOf(await witness.exchange(extended(SHOW_LSN), sync))).toEqual([
      [expect.stringMatching(/^0\/\w+$/)],
    ]);
    expect(pooler.pool()).toMatchObject({ servers: 1, idle: 0, waiting: 0 });
    await standby.resumeReplay();
    expect(rowsOf(await client.read())).toEqual([['success']]);
  });

  test.each([
    ['a Query', 'I', [query(waitFor(NEVER))]],
    ['a flight', 'I', [extended(waitFor(NEVER)), sync]],
    ['a Query in a transaction', 'E', [query(waitFor(NEVER))]],
    ['a flight in a transaction', 'E', [extended(waitFor(NEVER)), sync]],
  ])('%s can be cancelled', async (_, status, messages) => {
    const pooler = await startPooler({ read_consistency: 'session' });
    const [client, witness] = [await pooler.login(), await pooler.login()];
    if (status === 'E') await client.rows('BEGIN');
    await beginWaiting(client, witness, ...messages);
    let replies: Message[] | undefined;
    void client.read().then((read) => (replies = read));
    // A cancel that reaches a server between two messages is lost, as it would be without a pooler.
    await until(async () => replies !== undefined || client.cancel().then(() => false));
    expect(errorsOf(replies ?? [])).toMatchObject([
      { C: '57014', M: 'canceling statement due to user request' },
    ]);
    expect(client.status).toBe(status);
    if (status === 'E') await client.rows('ROLLBACK');
    // Without the module, any transaction may be taken to have written.
    if (status === 'I') expect(await client.value(SHOW_LSN)).toBe('0/0');
    expect(await client.value(REACHED)).toBe('success');
  });

  test('clients that hang up meanwhile leave nothing behind', async () => {
    const pooler = await startPooler({ default_pool_size: 1 });
    const [free, holder, witness] = [await pooler.login(), await pooler.login(), await pooler.login()];
    const before = await primary.admin.value(READ);
    await holder.rows(`BEGIN; ${WRITE}`);
    for (const client of [free, holder]) await beginWaiting(client, witness, query(waitFor(NEVER)));
    for (const client of [free, holder]) client.vanish();
    await until(() => pooler.pool().clients === 1);
    expect(await witness.value('UPDATE counter SET n = n RETURNING n')).toBe(before);
  });

  test('a Flush gets the answer out', async () => {
    const client = await login();
    client.send(extended(REACHED), flush);
    expect(rowsOf(await client.read('C'))).toEqual([['success']]);
    expect(typesOf(await client.exchange(sync))).toBe('Z');
  });

  test('in a transaction on a replica, only that replica counts', async () => {
    const pooler = await set.startPooler({
      settings: { replica_transactions: 'on', replica_wait_timeout: PATIENT_WAIT },
    });
    const client = await pooler.login();
    await untilServing(pooler, client, set.standbys);
    await client.rows('BEGIN READ ONLY');
    const port = Number(await client.value('SHOW port'));
    const [own, other] = port === standby.port ? [standby, spare] : [spare, standby];
    expect(port).toBe(own.port);
    await own.pauseReplay();
    const { n, lsn } = await writeDirectly();
    await other.catchUp(primary);
    expect(await (await pooler.login()).value(waitFor(lsn))).toBe('success');
    expect(await client.value(waitFor(lsn, `${BRIEFLY}, NO_THROW`))).toBe('timeout');
    await own.resumeReplay();
    expect(await client.value(waitFor(lsn))).toBe('success');
    expect(await client.value(READ)).toBe(n);
  });
});

describe('the mark', () => {
  test.each(['session', 'pool', 'cluster', 'eventual', 'primary'])(
    'under %s covers a write that is pipelined before SHOW',
    async (read_consistency) => {
      const client = await login({ read_consistency });
      const before = parseLsn(`${(await writeDirectly()).lsn}`) ?? 0n;
      const [, [mark]] = rowsOf(await client.exchange(query(WRITE), query(SHOW_LSN)));
      expect(parseLsn(`${mark}`)).toBeGreaterThan(before);
    },
  );

  test.each(SITUATIONS.filter(({ name }) => !name.includes('failed')))(
    '$name, covers the last write',
    async ({ settings, setUp = '' }) => {
      const client = await login({ ...settings, read_consistency: 'session' });
      await client.exchange(query(setUp));
      const before = parseLsn(`${(await writeDirectly()).lsn}`) ?? 0n;
      await client.rows(client.status === 'T' ? `${WRITE}; COMMIT AND CHAIN` : WRITE);
      expect(parseLsn(`${await client.value(SHOW_LSN)}`)).toBeGreaterThan(before);
    },
  );

  test('is 0/0 until there is something to see, and never falls', async () => {
    const client = await login({ read_consistency: 'session' });
    expect(await client.value(SHOW_LSN)).toBe('0/0');
    for (const lsn of ['0/20', '0/10']) await client.rows(waitFor(lsn));
    expect(await client.value(SHOW_LSN)).toBe('0/20');
  });

  test.each([
    ['session', 'NO_THROW'],
    ['eventual', 'NO_THROW'],
    ['eventual', 'NO_THROW false'],
  ])("under %s is raised by a timeout with %s, and only that client's", async (read_consistency, option) => {
    const pooler = await startPooler({ read_consistency });
    const [client, other] = [await pooler.login(), await pooler.login()];
    await set.catchUp();
    for (const each of [client, other]) await untilServing(pooler, each);
    const stale = await other.value(READ);
    await standby.pauseReplay();
    const { n, lsn } = await writeDirectly();
    await client.exchange(query(waitFor(lsn, `${BRIEFLY}, ${option}`)));
    expect([await client.value(READ), await other.value(READ)]).toEqual([n, stale]);
  });

  test('travels to a second pooler, whose reads then avoid the replica that lacks it', async () => {
    const first = await startPooler();
    const second = await set.startPooler({
      settings: { read_consistency: 'eventual', replica_wait_timeout: PATIENT_WAIT },
    });
    const [writer, reader] = [await first.login(), await second.login()];
    await untilServing(second, reader, set.standbys);
    await standby.pauseReplay();
    const n = await writer.value(WRITE);
    expect(await reader.value(waitFor(await writer.value(SHOW_LSN)))).toBe('success');
    const served = replicaReads(second);
    for (let reads = 0; reads < 4; reads++) expect(await reader.value(READ)).toBe(n);
    expect(replicaReads(second)).toBe(served + 4);
  });
});

describe('a database with no replicas', () => {
  test('on a primary has a mark to show, and nothing to wait for', async () => {
    const client = await (await startTestPooler(primary)).login();
    const n = await client.value(WRITE);
    const mark = await client.value(SHOW_LSN);
    await until(
      async () => (await standby.admin.value(`SELECT pg_last_wal_replay_lsn() >= '${mark}'`)) === 't',
    );
    expect(await standby.admin.value(READ)).toBe(n);
    expect(await client.value(waitFor(mark, 'NO_THROW'))).toBe('not in recovery');
    expect(await failure(client, query(REACHED))).toMatchObject({
      C: '55000',
      M: 'recovery is not in progress',
      H: 'Waiting for the standby_replay LSN can only be executed during recovery.',
    });
  });

  test('on a standby waits for that', async () => {
    const client = await (await startTestPooler(standby)).login();
    await standby.pauseReplay();
    const { n, lsn } = await writeDirectly();
    expect(await client.value(waitFor(lsn, `${BRIEFLY}, NO_THROW`))).toBe('timeout');
    client.send(query(waitFor(lsn)), query(READ), query(SHOW_LSN));
    await standby.resumeReplay();
    const [status, read, [mark]] = rowsOf(await client.read('ZZZ'));
    expect([status, read]).toEqual([['success'], [n]]);
    expect(parseLsn(`${mark}`)).toBeGreaterThanOrEqual(parseLsn(`${lsn}`) ?? 0n);
  });
});

describe(CONSISTENCY, () => {
  test.each(['transaction', 'session'])('SHOW gives the value in force, in %s mode', async (pool_mode) => {
    const client = await login({ pool_mode, read_consistency: 'cluster' });
    const steps = [
      ['SELECT 1', 'cluster'],
      [`SET ${CONSISTENCY} = 'Eventual'`, 'eventual'],
      [`BEGIN; SET LOCAL ${CONSISTENCY} = session`, 'session'],
      [`RESET ${CONSISTENCY}`, 'cluster'],
      ['ROLLBACK', 'eventual'],
      [`SELECT set_config('${CONSISTENCY}', 'strong', false)`, 'primary'],
      ['RESET ALL', 'cluster'],
    ];
    for (const [sql, value] of steps) {
      await client.rows(sql);
      const replies = await client.exchange(
        query(`SHOW ${CONSISTENCY}`),
        extended(`SHOW ${CONSISTENCY}`),
        sync,
      );
      expect([typesOf(replies), rowsOf(replies)], sql).toEqual(['TDCZ12TDCZ', [[value], [value]]]);
    }
  });

  test('can be given at start-up, where an invalid value is refused', async () => {
    const pooler = await startPooler();
    for (const given of [
      (value) => ({ [CONSISTENCY]: value }),
      (value) => ({ options: `-c ${CONSISTENCY}=${value}` }),
    ]) {
      expect(await (await pooler.login(given('session'))).value(`SHOW ${CONSISTENCY}`)).toBe('session');
      const { greeting } = await RawClient.attempt(pooler.port, given('strong'));
      expect(errorsOf(greeting)).toMatchObject([
        { S: 'FATAL', C: '22023', M: `invalid value for parameter "${CONSISTENCY}": "strong"` },
      ]);
    }
  });
});

describe('clients', () => {
  test('a rich one gets a rich ReadyForQuery after each', async () => {
    const client = await login({}, { 'pgtether.ready_for_query_message': 'rich' });
    const replies = await client.exchange(query(REACHED), extended(SHOW_LSN), sync, query(waitFor('x')));
    expect(typesOf(replies)).toBe('TDCZ12TDCZEZ');
    for (const { body } of replies.filter(({ type }) => type === 'Z')) expect(body.length).toBeGreaterThan(1);
  });

  test.each(['LISTEN private', ''])(
    'one that waits past its hold on lastval leaves nothing: %j',
    async (sql) => {
      const pooler = await startPooler({ default_pool_size: 1 });
      const [client, stranger] = [await pooler.login(), await pooler.login()];
      await client.rows(`CREATE SEQUENCE IF NOT EXISTS tickets; ${sql}`);
      await client.rows(`SELECT nextval('tickets'), lastval()`);
      // It now keeps its server for 250 ms, in case it calls lastval again.
      await client.rows(`SELECT nextval('tickets')`);
      await client.exchange(query(waitFor(NEVER, "TIMEOUT '400ms'")));
      expect(await stranger.rows('SELECT pg_listening_channels()')).toEqual([]);
      await client.rows('BEGIN');
      expect(await client.value(REACHED)).toBe('success');
    },
  );

  test('node-postgres', async () => {
    const { port } = await startPooler();
    const client = new pg.Client({
      host: '127.0.0.1',
      port,
      user: 'postgres',
      database: 'postgres',
      ssl: false,
    });
    await client.connect();
    onTestFinished(() => client.end());
    await client.query(WRITE);
    const text = waitFor((await client.query(SHOW_LSN)).rows[0]['pgtether.lsn']);
    for (const request of [text, { text, queryMode: 'extended' }, { text, name: 'w' }, { text, name: 'w' }]) {
      expect(await client.query(request)).toMatchObject({ command: 'WAIT', rows: [{ status: 'success' }] });
    }
    await expect(client.query(waitFor(NEVER, BRIEFLY))).rejects.toMatchObject({ code: '57014' });
  });

  test('psql', async () => {
    const script = `UPDATE counter SET n = n + 1;\n${SHOW_LSN};\n${REACHED};\n${waitFor('16-B374D848')};`;
    expect(await psql(primary, await startPooler(), script)).toMatchObject({
      stdout: expect.stringMatching(/^0\/[\dA-F]+\nsuccess\n$/),
      stderr: 'ERROR:  invalid input syntax for type pg_lsn: "16-B374D848"\n',
    });
  });
});
