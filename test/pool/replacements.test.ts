import { expect, test } from 'vitest';
import { IdleServers } from '../../src/pool/idle-servers.js';
import { Replacements } from '../../src/pool/replacements.js';
import { ServerHistory } from '../../src/server/history.js';
import { NO_NEED } from '../../src/session/history.js';
import { Settings } from '../../src/session/settings.js';
import { PoolCell } from '../../src/stats/counters.js';
import { extended, sync } from '../support/messages.js';
import { startTestPooler, type TestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { rowsOf } from '../support/transcript.js';

const postgres = usePostgres(`
  CREATE ROLE member LOGIN; CREATE ROLE editor; GRANT editor TO member;
  CREATE TABLE letters AS SELECT n AS shop FROM generate_series(0, 9) n;
  ALTER TABLE letters ENABLE ROW LEVEL SECURITY;
  CREATE POLICY own ON letters USING (shop = current_setting('shop.id')::int);
  GRANT SELECT ON letters TO member;
`);

const SERVERS = 3;

function start() {
  return startTestPooler(postgres, {
    settings: { default_pool_size: SERVERS, workers: 1 },
    secrets: { member: '' },
  });
}

function counts(pooler: TestPooler) {
  const [{ counts }] = pooler.statistics.snapshot().ofPool('postgres', 'member');
  return { opened: counts.get(PoolCell.ServersOpened), replacements: counts.replacements };
}

/** Keeps twelve clients busy until they have had this many turns between them. */
async function crowd(turns: number, join: (n: number) => Promise<(turn: number) => Promise<unknown>>) {
  const clients = await Promise.all(Array.from({ length: 12 }, (_, n) => join(n)));
  let turn = 0;
  await Promise.all(
    clients.map(async (act) => {
      while (turn < turns) await act(turn++);
    }),
  );
}

test.each([
  ['a local value', (shop) => [{}, 'BEGIN', `SET LOCAL shop.id = ${shop}`, 'TABLE letters', 'COMMIT']],
  [
    'a local value set late',
    (shop) => [{}, 'BEGIN', 'SELECT 1', `SET LOCAL shop.id = ${shop}`, 'TABLE letters', 'END'],
  ],
  ['one Query', (shop) => [{}, `BEGIN; SET LOCAL shop.id = ${shop}; TABLE letters; COMMIT`]],
  ['a start-up value', (shop) => [{ options: `-c shop.id=${shop}` }, 'BEGIN', 'TABLE letters', 'COMMIT']],
  [
    'SET, beside a name that nothing reads',
    (shop, turn) => [{}, `SET shop.id = ${shop}; SET request.r${turn} = 1`, 'TABLE letters'],
  ],
])(
  'clients that connect for each request keep their servers, with row security by %s',
  async (_, request) => {
    const pooler = await start();
    const turns = 700;
    await crowd(turns, async () => async (turn) => {
      const [parameters, ...steps] = request(turn % 10, turn);
      const client = await pooler.login({ user: 'member', ...parameters });
      for (const sql of steps) {
        const rows = await client.rows(sql);
        if (sql.includes('letters')) expect(rows).toEqual([[String(turn % 10)]]);
      }
      client.vanish();
    });
    expect(counts(pooler).opened).toBeLessThan(turns / 100);
  },
);

test.each([
  ['start-up parameters', { role: 'editor' }, 'SELECT current_user', 'editor', 'member'],
  [
    'custom name',
    { options: '-c shop.clerk=Ann' },
    `SELECT current_setting('shop.clerk', true)`,
    'Ann',
    null,
  ],
])(
  'two kinds of client on a full pool seldom replace a server, and both are served: %s',
  async (reason, odd, sql, ...values) => {
    const pooler = await start();
    const turns = 4_000;
    const served = [0, 0];
    await crowd(turns, async (n) => {
      const client = await pooler.login({ user: 'member', ...(n % 2 === 0 ? odd : {}) });
      return async () => {
        await client.rows('BEGIN');
        expect(rowsOf(await client.exchange(extended(sql), sync))).toEqual([[values[n % 2]]]);
        await client.rows('COMMIT');
        served[n % 2]++;
      };
    });
    const { opened, replacements } = counts(pooler);
    expect(opened).toBeLessThan(turns / 100);
    // The last server that was closed may have had no successor.
    expect(replacements[reason]).toBeLessThanOrEqual(opened - pooler.pool('postgres', 'member').idle);
    expect(Math.min(...served)).toBeGreaterThan(turns / 10);
  },
);

test('a replacement is counted by its reason, and none is made twice for a name that every server has', async () => {
  // Unlike a database's default, one in a file is known only from a fresh server.
  const { admin } = postgres;
  await admin.rows(`SET shop.currency = 'EUR'`);
  await admin.rows(`ALTER SYSTEM SET shop.currency = 'none'`);
  await admin.rows('RESET shop.currency; SELECT pg_reload_conf()');
  await expect.poll(() => admin.value('SHOW shop.currency')).toBe('none');
  const pooler = await startTestPooler(postgres, {
    settings: { default_pool_size: 1, workers: 1 },
    secrets: { member: '' },
  });
  const [setter, reader] = [await pooler.login({ user: 'member' }), await pooler.login({ user: 'member' })];
  for (let round = 0; round < 3; round++) {
    await setter.rows(`SET shop.currency = 'EUR'`);
    expect(await reader.value('SHOW shop.currency')).toBe('none');
  }
  expect(counts(pooler).replacements['custom name']).toBe(1);
  await setter.rows('CREATE TEMP TABLE basket (); DROP TABLE basket');
  expect(await reader.value('SELECT pg_my_temp_schema()')).toBe('0');
  expect(counts(pooler).replacements).toMatchObject({ 'custom name': 1, 'temp schema': 1 });
});

test('waiters that no server fits get one each after a second, however few transactions have ended', () => {
  let nowMs = 0;
  let closed = 0;
  const server = {
    login: Settings.of([['role', 'editor']]),
    history: new ServerHistory(),
    get idleSinceMs() {
      return nowMs;
    },
    close: () => closed++,
  };
  const idle = new IdleServers();
  idle.add(server);
  const replacements = new Replacements({
    idle,
    runtime: { now: () => nowMs, schedule: () => {} },
    servers: { open: new Set([server]), opening: new Set(), closingCount: 0 },
    meter: { replacement: () => {} },
    saveSequences: () => false,
  });
  const session = { login: Settings.NONE, startup: Settings.NONE };
  const waiter = { session, need: NO_NEED, waitNode: { sinceMs: 0 } };
  const closedAt = (ms) => {
    [nowMs, closed] = [ms, 0];
    for (let n = 0; n < 3; n++) replacements.makeRoom(waiter);
    return closed;
  };
  expect([0, 500, 1_000].map(closedAt)).toEqual([1, 0, 3]);
});
