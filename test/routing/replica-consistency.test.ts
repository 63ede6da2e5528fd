/** What a read from a replica must see. PGTETHER_PAIRS=100000 makes the long run, which prints its counts. */

import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { extended, query, sync } from '../support/messages.js';
import { FACTS } from '../support/module.js';
import { startTestPooler, type TestPooler } from '../support/pooler.js';
import { RawClient } from '../support/raw-client.js';
import { hostOf, PATIENT_WAIT, replicaReads, untilServing, useReplicas } from '../support/replicas.js';
import { errorsOf, rowsOf } from '../support/transcript.js';
import { until } from '../support/until.js';
import { Load } from './load.js';

const SHORT_RUN = 1_000;
const PAIRS = Number(process.env.PGTETHER_PAIRS ?? SHORT_RUN);
const LONG = PAIRS > SHORT_RUN;
const CLIENTS = LONG ? 48 : 12;

const set = useReplicas(
  2,
  `CREATE TABLE cells (id int PRIMARY KEY, n int NOT NULL DEFAULT 0);
   INSERT INTO cells SELECT generate_series(0, 99);
   CREATE TABLE scratch (n int);`,
  // The WAL writer is what sends asynchronous commits on their way.
  { settings: { wal_writer_delay: '10ms', autovacuum: 'off' } },
);
const { primary, standbys } = set;
const [first, second] = [set.standby(0), set.standby(1)];
beforeEach(() => set.catchUp());

const write = async (client: RawClient, id = 0) =>
  Number(await client.value(`UPDATE cells SET n = n + 1 WHERE id = ${id} RETURNING n`));
const READ = 'SELECT n FROM cells WHERE id = 0';

/** Odd cells are read with the extended protocol. */
async function read(client: RawClient, id = 0): Promise<number> {
  const sql = 'SELECT n FROM cells WHERE id = ';
  const reply = await (id % 2
    ? client.exchange(extended(`${sql}$1`, String(id)), sync)
    : client.exchange(query(sql + id)));
  const [row] = rowsOf(reply);
  if (!row) throw new Error(`a read failed: ${JSON.stringify(errorsOf(reply))}`);
  return Number(row[0]);
}

async function pauseAll(): Promise<void> {
  for (const standby of standbys) await standby.pauseReplay();
}

async function resumeAll(): Promise<void> {
  for (const standby of standbys) await standby.resumeReplay();
}

async function direct(): Promise<RawClient> {
  const client = await RawClient.login(primary.port);
  onTestFinished(() => client.vanish());
  return client;
}

async function start(settings: Record<string, string | number> = {}) {
  const pooler = await set.startPooler({ settings: { default_pool_size: 4, ...settings } });
  const client = await pooler.login();
  await untilServing(pooler, client, standbys);
  return { pooler, client };
}

function report(what: string, counts: object): void {
  if (LONG) console.info(`${FACTS}, ${what}: ${JSON.stringify(counts)}`);
}

type WriterFor = (pooler: TestPooler, reader: RawClient) => Promise<RawClient>;
const itself: WriterFor = async (_, reader) => reader;
const another: WriterFor = (pooler) => pooler.login();

describe('write-then-read pairs, while replay is paused, delayed and resumed', () => {
  async function delay(firstBy: string, secondBy: string): Promise<void> {
    await first.configure('recovery_min_apply_delay', firstBy);
    await second.configure('recovery_min_apply_delay', secondBy);
  }

  const PHASES = [
    () => first.pauseReplay(),
    () => second.pauseReplay(),
    resumeAll,
    () => delay('10ms', '100ms'),
    () => delay('0', '0'),
  ];

  async function runPairs(read_consistency: string, writerFor: WriterFor, pairs: number) {
    const { pooler } = await start({ read_consistency, max_client_conn: 200 });
    const readsBefore = replicaReads(pooler);
    const counts = { pairs: 0, stale: 0, byReplicas: 0 };
    const couples = [];
    for (let id = 0; id < CLIENTS; id++) {
      const reader = await pooler.login();
      couples.push({ id, reader, writer: await writerFor(pooler, reader) });
    }
    for (const synchronous of ['on', 'off']) {
      for (const { writer } of couples) await writer.rows(`SET synchronous_commit = ${synchronous}`);
      const load = new Load(
        couples.map(({ id, reader, writer }) => async () => {
          const written = await write(writer, id);
          if ((await read(reader, id)) !== written) counts.stale++;
        }),
      );
      for (const enter of PHASES) {
        await enter();
        await load.advance(pairs / PHASES.length / 2);
      }
      await load.stop();
      counts.pairs += load.steps;
    }
    counts.byReplicas = replicaReads(pooler) - readsBefore;
    report(read_consistency, { ...counts, ...pooler.pool().fallbacks });
    return counts;
  }

  test.each([
    ['session', 'by the reader', itself],
    ['pool', 'on another connection', another],
    ['cluster', 'around the pooler', direct],
  ])(
    '%s: none is stale when written %s',
    async (consistency, _, writerFor) => {
      const { pairs, stale, byReplicas } = await runPairs(consistency, writerFor, PAIRS);
      expect(stale).toBe(0);
      expect(byReplicas).toBeGreaterThan(0);
      expect(byReplicas).toBeLessThan(pairs);
    },
    120_000 + 10 * PAIRS,
  );

  test('eventual: the same check finds stale reads', async () => {
    expect((await runPairs('eventual', itself, SHORT_RUN)).stale).toBeGreaterThan(0);
  });
});

describe('a healthy replica', () => {
  async function shareAfterWrites(settings: Record<string, string | number>): Promise<number> {
    const { pooler, client } = await start(settings);
    const [pairs, before] = [LONG ? 2_000 : 100, replicaReads(pooler)];
    for (let pair = 0; pair < pairs; pair++) expect(await write(client)).toBe(await read(client));
    const share = (replicaReads(pooler) - before) / pairs;
    report(`healthy, ${JSON.stringify(settings)}`, { pairs, share });
    return share;
  }

  test.each(['session', 'pool', 'cluster'])(
    'serves nine in ten of the reads that directly follow a write, under %s',
    async (read_consistency) => {
      const share = await shareAfterWrites({ read_consistency, replica_wait_timeout: PATIENT_WAIT });
      expect(share).toBeGreaterThanOrEqual(0.9);
    },
  );

  // How many depends on the machine.
  test.runIf(LONG)('serves some within the default wait', async () => {
    expect(await shareAfterWrites({})).toBeGreaterThan(0);
  });
});

describe('whose writes count', () => {
  test("session: not another client's", async () => {
    const { pooler, client } = await start({ read_consistency: 'session' });
    const writer = await pooler.login();
    await pauseAll();
    const written = await write(writer);
    expect([await read(client), await read(writer)]).toEqual([written - 1, written]);
  });

  test('by default, those made through another pooler and around both', async () => {
    const [{ client }, other] = [await start(), await start()];
    await pauseAll();
    for (const writer of [other.client, primary.admin]) expect(await write(writer)).toBe(await read(client));
  });

  test('pool: not those made around the pooler, unless before it started', async () => {
    const { client } = await start({ read_consistency: 'pool' });
    await pauseAll();
    const written = await write(primary.admin);
    expect(await read(client)).toBe(written - 1);
    const newcomer = await (
      await set.startPooler({ settings: { read_consistency: 'pool', replica_max_lag: 0 } })
    ).login();
    for (let times = 0; times < 20; times++) expect(await read(newcomer)).toBe(written);
  });

  test('pool: those made under another name of the database, which has no replicas', async () => {
    const databases = { postgres: `replicas=${first.address}`, alone: 'dbname=postgres' };
    const pooler = await startTestPooler(primary, { databases, settings: { read_consistency: 'pool' } });
    const [reader, writer] = [await pooler.login(), await pooler.login({ database: 'alone' })];
    await untilServing(pooler, reader);
    await pauseAll();
    expect(await write(writer)).toBe(await read(reader));
  });

  const UPDATE = 'UPDATE cells SET n = n + 1 WHERE id = 0';
  test.each([
    ['a transaction block', ['BEGIN', UPDATE, 'COMMIT']],
    ['a commit that is chained', ['BEGIN', UPDATE, 'COMMIT AND CHAIN']],
    ['a commit before an error', [`BEGIN; ${UPDATE}; COMMIT; SELECT 1 / 0`]],
    ['a commit inside DO', [`DO $$ BEGIN ${UPDATE}; COMMIT; RAISE 'after'; END $$`]],
    ['a writing CTE', [`WITH w AS (${UPDATE} RETURNING n) SELECT n FROM w`]],
    ['a pinned client', ['SELECT pg_advisory_lock(1)', UPDATE]],
  ])('pool: %s', async (_, statements) => {
    const { pooler, client } = await start({ read_consistency: 'pool' });
    const writer = await pooler.login();
    await pauseAll();
    const before = await read(client);
    for (const sql of statements) await writer.exchange(query(sql));
    expect(await read(client)).toBe(before + 1);
  });

  test.each(['session', 'pool'])('%s: the write that a notification tells of', async (read_consistency) => {
    const { pooler, client } = await start({ read_consistency });
    const listener = read_consistency === 'session' ? client : await pooler.login();
    await listener.rows('LISTEN news');
    await pauseAll();
    const written = await write(primary.admin);
    await primary.admin.rows('NOTIFY news');
    await listener.read('A');
    if (listener === client) await listener.rows('UNLISTEN *');
    expect(await read(client)).toBe(written);
  });
});

describe('pgtether.read_consistency', () => {
  test('is for one client, by SET or at start-up, until RESET', async () => {
    const { pooler, client } = await start({ read_consistency: 'pool' });
    const lax = await pooler.login({ 'pgtether.read_consistency': 'eventual' });
    await untilServing(pooler, lax);
    await client.rows(`SET pgtether.read_consistency = 'eventual'`);
    await pauseAll();
    const written = await write(client);
    expect([await read(client), await read(lax)]).toEqual([written - 1, written - 1]);
    expect(await read(await pooler.login())).toBe(written);
    await client.rows('RESET pgtether.read_consistency');
    expect(await read(client)).toBe(written);
    await lax.rows(`SET pgtether.read_consistency = 'cluster'`);
    expect(await write(primary.admin)).toBe(await read(lax));
  });

  test.each([
    `SET pgtether.read_consistency = 'primary'`,
    `SELECT set_config('pgtether.read_consistency', 'nonsense', false)`,
    `SET default_transaction_isolation = 'serializable'`,
  ])('%s keeps a client off replicas', async (sql) => {
    const { pooler, client } = await start();
    await client.rows(sql);
    const { fallbacks } = pooler.pool();
    const before = replicaReads(pooler);
    for (let times = 0; times < 20; times++) await read(client);
    expect([replicaReads(pooler), pooler.pool().fallbacks]).toEqual([before, fallbacks]);
    await client.rows('RESET ALL');
    await untilServing(pooler, client);
  });

  test("on a database's line wins over the general one", async () => {
    const pooler = await set.startPooler({
      settings: { read_consistency: 'eventual' },
      databases: { postgres: 'read_consistency=cluster' },
    });
    const client = await pooler.login();
    await untilServing(pooler, client);
    await pauseAll();
    expect(await write(primary.admin)).toBe(await read(client));
  });
});

test.each(['session', 'eventual'])('%s: no client goes back in time between two replicas', async (mode) => {
  const { pooler } = await start({ read_consistency: mode, replica_wait_timeout: PATIENT_WAIT });
  const steps = [() => write(primary.admin)];
  const fallbacks = () => JSON.stringify(pooler.pool().fallbacks);
  // A statement's first run is on the primary, where its names are looked up.
  await read(await pooler.login());
  for (let count = 0; count < 8; count++) {
    const client = await pooler.login();
    let latest = 0;
    steps.push(async () => {
      const before = fallbacks();
      const n = await read(client);
      expect(n).toBeGreaterThanOrEqual(latest);
      // Under `eventual`, no replica is held to what the primary has shown.
      if (mode === 'session' || fallbacks() === before) latest = n;
      return n;
    });
  }
  const load = new Load(steps);
  for (const standby of [first, second, first, second]) {
    await standby.pauseReplay();
    await load.advance(200);
    await standby.resumeReplay();
    await load.advance(200);
  }
  await load.stop();
  for (const standby of standbys) expect(hostOf(pooler, standby).reads).toBeGreaterThan(0);
});

describe('an idle primary', () => {
  test('whose insert position is past a segment header is not waited for', async () => {
    const { pooler, client } = await start({
      read_consistency: 'cluster',
      replica_wait_timeout: PATIENT_WAIT,
    });
    const [written, { fallbacks }] = [await write(client), pooler.pool()];
    await primary.admin.rows('SELECT pg_switch_wal()');
    expect([await read(client), pooler.pool().fallbacks]).toEqual([written, fallbacks]);
  });

  test('with a transaction that has written and stays open holds up no read until it flushes', async () => {
    const { pooler, client } = await start();
    const open = await direct();
    await open.rows('BEGIN');
    // Now and then, the background writer happens to flush in the middle of a round.
    await until(async () => {
      await untilServing(pooler, client);
      const written = await write(client);
      await open.rows('INSERT INTO scratch VALUES (1)');
      const unflushed = await open.value('SELECT pg_current_wal_insert_lsn()');
      for (let times = 0; times < 20; times++) expect(await read(client)).toBe(written);
      const held = await open.value(`SELECT pg_current_wal_flush_lsn() < '${unflushed}'`);
      await write(primary.admin);
      return held === 't';
    });
  });
});

describe('waiting', () => {
  test('holds no server, and ends when a replica has the write', async () => {
    const { pooler, client } = await start({ default_pool_size: 1, replica_wait_timeout: 60 });
    const other = await pooler.login();
    await pauseAll();
    const [written, before] = [await write(client), replicaReads(pooler)];
    const waiting = read(client);
    for (let times = 0; times < 5; times++) await write(other, 1);
    expect(replicaReads(pooler)).toBe(before);
    await resumeAll();
    expect([await waiting, replicaReads(pooler)]).toEqual([written, before + 1]);
  });

  test('can be cancelled', async () => {
    const { client } = await start({ replica_wait_timeout: 60 });
    await pauseAll();
    const written = await write(client);
    let reply: Awaited<ReturnType<RawClient['read']>> | undefined;
    const waiting = client.exchange(query(READ)).then((messages) => {
      reply = messages;
    });
    await until(() => client.cancel().then(() => reply !== undefined));
    await waiting;
    expect(errorsOf(reply ?? [])).toMatchObject([{ C: '57014' }]);
    await resumeAll();
    expect(await read(client)).toBe(written);
  });

  test('is not repeated for replicas that are known to be behind', async () => {
    const { pooler, client } = await start({ replica_wait_timeout: 0.3 });
    await pauseAll();
    const [written, { behind, unavailable }] = [await write(client), pooler.pool().fallbacks];
    // If each waited, the test would time out.
    for (let times = 0; times < 500; times++) expect(await read(client)).toBe(written);
    const after = pooler.pool().fallbacks;
    expect(after.behind + after.unavailable).toBe(behind + unavailable + 500);
    await resumeAll();
    await untilServing(pooler, client);
  });
});

describe('replica_max_lag', () => {
  const settings = { read_consistency: 'eventual', replica_max_lag: 0.2 };

  test('keeps reads off a replica until it has caught up', async () => {
    const { pooler, client } = await start(settings);
    await pauseAll();
    const written = await write(client);
    await until(() => standbys.every((standby) => (hostOf(pooler, standby).lagMs ?? 0) > 200));
    expect(await read(client)).toBe(written);
    expect(hostOf(pooler, first)).toMatchObject({ role: 'replica', serving: false });
    await second.resumeReplay();
    await untilServing(pooler, client, [second]);
    expect([await read(client), hostOf(pooler, first).serving]).toEqual([written, false]);
  });

  test('counts the lag from before the pooler started', async () => {
    await write(primary.admin);
    await set.catchUp();
    await pauseAll();
    const written = await write(primary.admin);
    const old = `SELECT now() - pg_last_xact_replay_timestamp() > '0.2 s'`;
    await until(async () => (await first.admin.value(old)) === 't');
    const client = await (await set.startPooler({ settings })).login();
    for (let times = 0; times < 50; times++) expect(await read(client)).toBe(written);
  });
});
