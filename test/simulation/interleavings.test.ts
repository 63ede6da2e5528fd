/** Orders of events that only a simulated clock can bring about every time. */

import { beforeAll, expect, test, vi } from 'vitest';
import { loadParser } from '../../src/sql/shapes.js';
import { Cluster } from './backend.js';
import { Caps } from './caps.js';
import { encode, Inbox, int16, int32 } from './messages.js';
import { Socket } from './network.js';
import { Pooler } from './pooler.js';
import { configOf, drawScenario, drawTuning } from './scenario.js';
import { World } from './world.js';

const READ = `QSELECT 0 AS reading, 'c1.1', 1 / 1, repeat('x', 0), max(id) FROM ledger\0`;

beforeAll(loadParser);

function stage({ replica = false, defaultPoolSize = 1 }) {
  const world = new World(1, true);
  const cluster = new Cluster(world, 1, 1);
  const scenario = { ...drawScenario(world.dice), replica, lazy: false };
  const plain = { minPoolSize: 0, reservePoolSize: 0, maxDbConnections: 0, serverLifetimeMs: 3_600_000 };
  const tuning = {
    ...drawTuning(world.dice),
    ...plain,
    defaultPoolSize,
    sharedPipelines: true,
    users: new Map(),
  };
  const caps = new Caps(tuning, (failure) => world.fail(failure));
  const pooler = new Pooler(world, configOf(scenario, tuning), 1, ({ host }) => {
    // With a write backed up, the last replies of a server that exits would be lost.
    const [poolers, servers] = Socket.pair(world, 65_536);
    caps.watch(poolers, host);
    cluster.accept(servers, host === 'replica');
    return poolers;
  });

  async function until(condition) {
    const reached = await world.runUntil(condition, 5_000);
    expect(world.failure).toBeUndefined();
    expect(reached, `${condition}`).toBe(true);
  }

  async function login() {
    const [socket, poolers] = Socket.pair(world);
    const inbox = new Inbox();
    const statuses = [];
    socket.listener = {
      onData(chunk, length) {
        inbox.push(chunk.toString('latin1', 0, length));
        for (let reply = inbox.next(); reply; reply = inbox.next())
          if (reply[0] === 'Z') statuses.push(reply[1]);
      },
      onDrain() {},
      onEnd: () => world.fail('a client was disconnected'),
      onClose() {},
    };
    const send = (...messages) => socket.send(messages.map(encode).join(''));
    const status = () => until(() => statuses.length > 0).then(() => statuses.shift());
    const cancel = pooler.admit(poolers, 'client', 'ann', new Map());
    await status();
    function ask(message) {
      send(message);
      return status();
    }
    return { send, status, statuses, ask, cancel };
  }

  function replacePool() {
    caps.tuning = { ...tuning, defaultPoolSize: 1, sharedPipelines: false };
    pooler.reload(configOf(scenario, caps.tuning));
  }

  const untilWaiting = (count) => until(() => pooler.pools[0].waiters.size === count);
  return { world, cluster, pooler, until, untilWaiting, login, replacePool };
}

test('a deferred BEGIN holds when the pool is replaced', async () => {
  const { login, untilWaiting, replacePool } = stage({ replica: true });
  const [client, other] = [await login(), await login()];
  await client.ask('QBEGIN; select 1\0');
  other.send('QBEGIN; select 1\0');
  await untilWaiting(1);
  await client.ask('QCOMMIT\0');
  expect(await client.ask('QBEGIN\0')).toBe('T');
  await untilWaiting(1);
  replacePool();
  client.send(READ);
  other.send('QCOMMIT\0');
  expect(await client.status()).toBe('T');
});

test.each(['BEGIN\xa0', 'BEGIN\v', 'BEGIN /* \xff */'])('%j is left for a server to answer', async (sql) => {
  const { world, login, untilWaiting } = stage({});
  const [client, other] = [await login(), await login()];
  await client.ask('QBEGIN; select 1\0');
  other.send('QBEGIN; select 1\0');
  await untilWaiting(1);
  await client.ask('QCOMMIT\0');
  client.send(`Q${sql}\0`);
  await untilWaiting(1);
  expect(await world.runUntil(() => client.statuses.length > 0, 100)).toBe(false);
});

test('a cancel is not sent to a server that is only catching up with a deferred BEGIN', async () => {
  const { login, untilWaiting } = stage({});
  const [client, other] = [await login(), await login()];
  await client.ask('QBEGIN; select 1\0');
  other.send('QBEGIN; select 1\0');
  await untilWaiting(1);
  await client.ask('QCOMMIT\0');
  expect(await client.ask('QBEGIN\0')).toBe('T');
  await untilWaiting(1);
  other.send('QCOMMIT\0');
  await untilWaiting(0);
  const done = vi.fn();
  client.cancel(done);
  expect(done).toHaveBeenCalled();
  expect(await client.ask(READ)).toBe('T');
});

test('a BEGIN goes with the statement after it, or by itself after 10 ms', async () => {
  const { world, login, until } = stage({});
  const client = await login();
  const begun = () =>
    world.trace.filter((line) => /server.* sends CommandComplete "BEGIN"/.test(line)).length;
  for (const sql of ['BEGIN', 'select 1', 'COMMIT']) await client.ask(`Q${sql}\0`);
  const before = begun();
  expect(await client.ask('QBEGIN\0')).toBe('T');
  const answeredAtMs = world.nowMs;
  await until(() => begun() > before);
  expect(world.nowMs - answeredAtMs).toBeGreaterThan(5);
  expect(world.nowMs - answeredAtMs).toBeLessThan(15);

  await client.ask('QCOMMIT\0');
  const from = world.trace.length;
  for (const sql of ['BEGIN', 'select 1']) await client.ask(`Q${sql}\0`);
  expect(world.trace.slice(from).filter((line) => /server.* sends ReadyForQuery/.test(line))).toHaveLength(1);
});

test('a pool that is replaced opens no server beyond the new size', async () => {
  const { pooler, login, until, untilWaiting, replacePool } = stage({ defaultPoolSize: 3 });
  const clients = [await login(), await login(), await login()];
  pooler.reload(pooler.config, true);
  for (const client of clients) client.send('QBEGIN; COMMIT\0');
  await untilWaiting(3);
  await until(() => pooler.empty);
  replacePool();
  for (const client of clients) expect(await client.status()).toBe('I');
});

test('a pool whose clients are idle asks nothing', async () => {
  const { world, login } = stage({});
  const client = await login();
  await client.ask(`QSELECT post('c1.1')\0`);
  const pass = async (seconds) => {
    const endMs = world.nowMs + 1_000 * seconds;
    expect(await world.runUntil(() => world.nowMs >= endMs, endMs)).toBe(true);
    return world.trace?.filter((line) => /gets +(Query|Bind)/.test(line)).length;
  };
  const before = await pass(10);
  expect(before).toBeGreaterThan(0);
  expect(await pass(60)).toBe(before);
});

test('a pipeline goes on when the server that was kept for lastval is lost', async () => {
  const { cluster, login, until } = stage({});
  const client = await login();
  await client.ask('QSELECT lastval(); select 1\0');
  // The Query waits to learn whether the Parse has succeeded.
  const write = [
    `Pw\0SELECT post('c1.1')\0${int16(0)}`,
    `B\0w\0${int16(0).repeat(3)}`,
    `E\0${int32(0)}`,
    'S',
  ];
  client.send(...write, READ);
  await until(() => cluster.ledger.version === 1);
  for (const backend of cluster.backends.values()) backend.terminate();
  expect([await client.status(), await client.status()]).toEqual(['I', 'I']);
});
