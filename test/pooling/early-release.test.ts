/** A block that has only read ends in the same write as the next waiter's first statement. */

import { expect, onTestFinished, test, vi } from 'vitest';
import { Relay } from '../../src/relay/relay.js';
import { CommitAhead } from '../../src/server/commit-ahead.js';
import { terminate } from '../../src/server/pid.js';
import { Server } from '../../src/server/server.js';
import { CANCELED } from '../../src/wire/error-response.js';
import { layCable } from '../faults/cable.js';
import { BACKEND } from '../support/backend.js';
import { extended, invoke, parse, query, sync } from '../support/messages.js';
import { startTestPooler, type TestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf, rowsOf, transcribe } from '../support/transcript.js';
import { until } from '../support/until.js';

const postgres = usePostgres(
  'CREATE TABLE orders (id int); CREATE TABLE marks (id int); INSERT INTO orders VALUES (1)',
);

const READ = 'SELECT id FROM orders';
const MARK = 'INSERT INTO marks VALUES (1)';
const SLEEP = 'SELECT pg_sleep(600)';
const MAX_ATTEMPTS = 20;
const SETTINGS = { default_pool_size: 1, workers: 1, lazy_transactions: 'off' };

/**
 * One client has sent the end of its block, for whose server another waits with a statement. The server has yet to get
 * either, until the cable is mended.
 */
async function stage({
  block = [READ],
  end = [query('COMMIT')],
  next = ['BEGIN', MARK],
  parameters = {},
  settings = {},
  /** Runs before the block begins. */
  prepare = async (_pooler: TestPooler): Promise<unknown> => undefined,
  /** Runs when the next client waits. */
  meanwhile = async (_pooler: TestPooler): Promise<unknown> => undefined,
} = {}) {
  const cable = await layCable(postgres.port);
  const pooler = await startTestPooler(postgres, {
    databases: { '*': `port=${cable.port}` },
    settings: { ...SETTINGS, ...settings },
  });
  await prepare(pooler);
  const [first, second] = [await pooler.login(), await pooler.login(parameters)];
  await first.exchange(parse('end', 'COMMIT'), sync);
  // This has the catalog looked up and checked.
  for (const sql of ['BEGIN', ...block, 'ROLLBACK']) await first.rows(sql);
  for (const sql of [READ, MARK, 'SELECT pg_sleep(0)', 'DELETE FROM marks']) await first.rows(sql);
  const pid = await first.value(`SELECT ${BACKEND}`);
  for (const sql of ['BEGIN', ...block]) await first.rows(sql);
  for (const sql of next.slice(0, -1)) await second.rows(sql);
  const held = vi.spyOn(Relay.prototype, 'onHeld');
  second.send(query(next.at(-1)));
  await until(() => held.mock.calls.length > 0 && pooler.pool().waiting === 1);
  held.mockRestore();
  await meanwhile(pooler);

  const lead = vi.spyOn(CommitAhead.prototype, 'lead');
  cable.cut();
  first.send(...end);
  await until(() => cable.holding);
  const led = lead.mock.calls.length > 0;
  const server = lead.mock.contexts[0]?.server;
  lead.mockRestore();
  return { cable, pooler, first, second, pid, led, server };
}

/** The pooler's own checks of the catalog come first when one is due, so it may take another try. */
async function stageLed(options = {}) {
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    const scene = await stage(options);
    if (scene.led) return scene;
    for (const client of [scene.second, scene.first]) client.vanish();
    await postgres.admin.rows(`SELECT pg_terminate_backend(${scene.pid}, 60000)`);
  }
  throw new Error('the next statement never went with the COMMIT');
}

async function direct(block: string[], end: Buffer[]) {
  const client = await RawClient.login(postgres.port);
  onTestFinished(() => client.vanish());
  await client.exchange(parse('end', 'COMMIT'), sync);
  for (const sql of ['BEGIN', ...block]) await client.rows(sql);
  return transcribe(await client.exchange(...end));
}

const marks = () => postgres.admin.value('SELECT count(*) FROM marks');

test.for([
  ['a Query', [query('COMMIT')]],
  ['another spelling', [query('end work;')]],
  ['a ROLLBACK', [query('ROLLBACK')]],
  ['an unnamed statement', [extended('COMMIT'), sync]],
  ['a named statement', [invoke('end'), sync]],
])(
  'as %s it is answered as it is directly, and the next client sees nothing of the block',
  async ([, end]) => {
    const block = [`SELECT set_config('work_mem', '7MB', true)`, 'SAVEPOINT s', READ];
    const { cable, first, second } = await stageLed({ block, end, next: ['BEGIN', 'SHOW work_mem'] });
    cable.mend();
    expect(transcribe(await first.read())).toEqual(await direct(block, end));
    expect(rowsOf(await second.read())).toEqual([['4MB']]);
  },
);

test('its client hears of it, with its locks gone, while the next statement runs', async () => {
  const { cable, first, second } = await stageLed({ next: ['BEGIN', SLEEP] });
  cable.mend();
  expect(errorsOf(await first.read())).toEqual([]);
  await postgres.admin.rows('BEGIN; LOCK orders NOWAIT; COMMIT');
  await until(
    async () =>
      (await postgres.admin.value(`SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'`)) ===
      '1',
  );
  await second.cancel();
  expect(errorsOf(await second.read())).toMatchObject([{ C: '57014' }]);
});

test('a write outside a block can follow, with settings of its own', async () => {
  const next = [`${MARK} RETURNING current_setting('work_mem')`];
  const { cable, first, second } = await stageLed({ next, parameters: { work_mem: '9MB' } });
  cable.mend();
  expect([errorsOf(await first.read()), rowsOf(await second.read()), await marks()]).toEqual([
    [],
    [['9MB']],
    '1',
  ]);
});

test("a cancel of its client's does not reach the next statement", async () => {
  const { cable, first, second } = await stageLed();
  const { connections } = cable;
  await first.cancel();
  cable.mend();
  expect([errorsOf(await first.read()), errorsOf(await second.read()), cable.connections]).toEqual([
    [],
    [],
    connections,
  ]);
});

test("a cancel of the next client's waits until it has been answered", async () => {
  const { cable, first, second } = await stageLed();
  const afterCommit = vi.spyOn(Server.prototype, 'afterCommit');
  onTestFinished(() => afterCommit.mockRestore());
  const cancelled = second.cancel();
  await until(() => afterCommit.mock.calls.length > 0);
  expect(afterCommit.mock.contexts).toMatchObject([{ cancelsUnderWay: 0 }]);
  const { connections } = cable;
  cable.mend();
  await cancelled;
  expect([errorsOf(await first.read()), cable.connections]).toEqual([[], connections + 1]);
});

test('so does the one that goes with terminating the next client', async () => {
  const { cable, first, server } = await stageLed();
  terminate({ id: 0, server, close: () => {} }, CANCELED);
  expect(server.cancelsUnderWay).toBe(0);
  cable.mend();
  expect(errorsOf(await first.read())).toEqual([]);
});

test('it is answered though the next client leaves', async () => {
  const { cable, pooler, first, second } = await stageLed();
  second.vanish();
  await until(() => pooler.pool().clients === 1);
  cable.mend();
  expect(transcribe(await first.read())).toEqual(await direct([READ], [query('COMMIT')]));
  expect(await first.value('SELECT count(*) FROM marks')).toBe('0');
});

test('what its client sends meanwhile waits for the answer', async () => {
  const { cable, first, second } = await stageLed({ next: [MARK] });
  first.send(query('BEGIN'));
  cable.mend();
  expect(transcribe(await first.read())).toEqual(await direct([READ], [query('COMMIT')]));
  expect([errorsOf(await first.read()), errorsOf(await second.read())]).toEqual([[], []]);
});

test('a backend that was terminated in the block costs the next client nothing', async () => {
  const { cable, first, second, pid } = await stageLed({ next: [MARK] });
  await postgres.admin.rows(`SELECT pg_terminate_backend(${pid}, 60000)`);
  cable.mend();
  expect(errorsOf(await first.readToEnd())).toMatchObject([{ C: '57P01' }]);
  expect([errorsOf(await second.read()), await marks()]).toEqual([[], '1']);
});

function failCommitsAhead(): void {
  const { sendBind } = Server.prototype;
  const spy = vi.spyOn(Server.prototype, 'sendBind').mockImplementation(function (portal, name, ...rest) {
    const fails = this.commitAhead !== undefined && name === this.statements.shared.get('COMMIT')?.name;
    return sendBind.call(this, portal, fails ? 'lost' : name, ...rest);
  });
  onTestFinished(() => spy.mockRestore());
}

test('if it fails, the error is its own, and the next statement runs once', async () => {
  failCommitsAhead();
  const { cable, first, second } = await stageLed({ next: [MARK] });
  cable.mend();
  expect(errorsOf(await first.read())).toMatchObject([{ C: '26000' }]);
  expect([errorsOf(await second.read()), await first.value('SELECT count(*) FROM marks')]).toEqual([[], '1']);
});

test("if it fails, the next client does not find the first one's statements", async () => {
  failCommitsAhead();
  const { cable, first, second } = await stageLed({ next: [MARK] });
  cable.mend();
  await Promise.all([first.read(), second.read()]);
  expect(errorsOf(await second.exchange(invoke('end'), sync))).toMatchObject([{ C: '26000' }]);
});

test('if the block cannot be rolled back either, a client that awaits its settings gets another server', async () => {
  failCommitsAhead();
  // Under this, a server is set up in a round trip of its own.
  const parameters = { default_transaction_isolation: 'serializable' };
  const { cable, second } = await stage({ next: [MARK], parameters });
  const { sendQuery } = Server.prototype;
  const spy = vi.spyOn(Server.prototype, 'sendQuery').mockImplementationOnce(function (sql, ...rest) {
    sendQuery.call(this, sql === 'ROLLBACK' ? 'SELECT' : sql, ...rest);
  });
  onTestFinished(() => spy.mockRestore());
  cable.mend();
  expect([errorsOf(await second.read()), await marks()]).toEqual([[], '1']);
});

test('it is answered though the next statement is refused before it is sent', async () => {
  const meanwhile = (pooler: TestPooler) =>
    pooler.reload({ settings: { ...SETTINGS, max_packet_size: 200 } });
  const next = [`${MARK} -- ${'long '.repeat(50)}`];
  const { cable, first, second } = await stage({ next, meanwhile, block: ['SELECT 1'] });
  cable.mend();
  expect(errorsOf(await second.readToEnd())).toMatchObject([{ C: '08P01' }]);
  expect(transcribe(await first.read())).toEqual(await direct([READ], [query('COMMIT')]));
});

test("it is answered though the next client's LISTEN needs the server's place", async () => {
  const settings = { default_pool_size: 2, max_db_connections: 2 };
  let holder: RawClient;
  async function prepare(pooler: TestPooler): Promise<void> {
    holder = await pooler.login();
    await holder.rows('BEGIN; SELECT 1');
  }
  const { cable, first, second } = await stageLed({ next: ['LISTEN news'], settings, prepare });
  cable.mend();
  expect(transcribe(await first.read())).toEqual(await direct([READ], [query('COMMIT')]));
  await holder.rows('COMMIT');
  expect(errorsOf(await second.read())).toEqual([]);
});

test.for([
  ['has written', [MARK]],
  ['has locked a row', [`${READ} FOR UPDATE`]],
  ['has notified', [`SELECT pg_notify('c', '')`]],
  ['holds an advisory lock', ['SELECT pg_advisory_xact_lock(1)']],
  ['has set something for its session', [`SELECT set_config('work_mem', '7MB', false)`]],
  ['has yet to be told that a setting is back', [`SET LOCAL application_name = 'other'`, 'SAVEPOINT s']],
])('nothing follows the COMMIT of a block that %s', async ([, block]) => {
  const { cable, first, led } = await stage({ block });
  cable.mend();
  expect([led, transcribe(await first.read())]).toEqual([false, await direct(block, [query('COMMIT')])]);
});
