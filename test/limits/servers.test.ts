/** The limits on servers, pools and peers, with bytes that the tests feed them. */

import { describe, expect, test, vi } from 'vitest';
import { newCancelKey } from '../../src/daemon/login/cancel-key.js';
import { ClientRegistry } from '../../src/daemon/login/client-registry.js';
import { Peers } from '../../src/daemon/login/peers.js';
import { ListenConnection } from '../../src/pool/listen/listen-connection.js';
import { Pools } from '../../src/pool/pools.js';
import { readRouters } from '../../src/routing/read-router.js';
import { type Answer, query } from '../../src/server/internal-query.js';
import { ServerLogin } from '../../src/server/login.js';
import { ServerSet } from '../../src/server/server-set.js';
import { Settings } from '../../src/session/settings.js';
import { allocateDirectory } from '../../src/stats/directory.js';
import { allocateSharedCounters, SharedCounterTable } from '../../src/stats/shared-counters.js';
import { allocateStatistics, Statistics } from '../../src/stats/statistics.js';
import { Backend } from '../../src/wire/protocol.js';
import { cstring, int16, int32, message } from '../support/messages.js';
import { idleHost, idleServer, times } from './stand-ins.js';
import { stated } from './stated.js';

const ADDRESS = { host: '127.0.0.1', port: 1 };
const DESTINATION = { address: ADDRESS, database: 'shop', user: 'ann', parameters: new Map() };
const READY = message('Z', Buffer.from('I'));

describe("the answer to the pooler's own statement", () => {
  test.each([
    ['row', Backend.DataRow],
    ['ReadyForQuery', Backend.ReadyForQuery],
  ])('may have so long a %s, and a longer one is refused by its length alone', (_, type) => {
    const failureAt = (size: number) => {
      const { server, channel } = idleServer();
      query(server, '', () => {});
      channel.receive(Buffer.concat([Buffer.of(type), int32(size - 1)]));
      return server.failure?.code;
    };
    const limit = stated('MAX_OWN_MESSAGE_BYTES');
    expect([failureAt(limit), failureAt(limit + 1)]).toEqual([undefined, '08P01']);
  });

  test('may be so long in all, and a longer one fails without the loss of its server', () => {
    const { server, channel } = idleServer();
    const count = 256;
    const rowOf = (size: number) => message('D', int16(1), int32(size - 11), Buffer.alloc(size - 11));
    const size = stated('MAX_ANSWER_BYTES') / count - stated('ROW_OVERHEAD_BYTES');
    const row = rowOf(size);
    const outcomeOf = (last: Buffer) => {
      let answer: Answer | undefined;
      query(server, '', (given) => {
        answer = given;
      });
      times(count - 1, () => channel.receive(row));
      channel.receive(Buffer.concat([last, READY]));
      return [answer?.rows.length, answer?.error?.code];
    };
    expect(outcomeOf(rowOf(size + 1))).toEqual([0, '54000']);
    expect(outcomeOf(row)).toEqual([count, undefined]);
  });
});

test('a server that is ready before it has authenticated is not taken', () => {
  const { runtime, channels } = idleHost();
  const listener = { onLoggedIn: vi.fn(), onLoginFailed: vi.fn() };
  new ServerLogin(runtime, DESTINATION, ADDRESS, { kind: 'none' }, Settings.NONE, 'probe', listener);
  channels[0].receive(READY);
  expect(listener.onLoggedIn).not.toHaveBeenCalled();
  expect(listener.onLoginFailed.mock.calls[0][1].message).toContain('unexpected message type');
});

describe('a server may report so many settings', () => {
  const status = (at: number) => message('S', cstring(`s${at}`), cstring('on'));
  const limit = stated('MAX_REPORTED_SETTINGS');

  test('while it is logged in to', async () => {
    const { runtime, channels } = idleHost();
    const listener = { onLoggedIn: vi.fn(), onLoginFailed: vi.fn() };
    new ServerLogin(runtime, DESTINATION, ADDRESS, { kind: 'none' }, Settings.NONE, 'probe', listener);
    channels[0].receive(message('R', int32(0)));
    await new Promise(setImmediate);
    times(2 * limit, (at) => channels[0].receive(status(at % limit)));
    expect(listener.onLoginFailed).not.toHaveBeenCalled();
    channels[0].receive(status(limit));
    expect(listener.onLoginFailed.mock.calls[0][1].message).toContain(`reports over ${limit} settings`);
  });

  test('afterwards', () => {
    const { server, channel } = idleServer();
    times(2 * limit, (at) => channel.receive(status(at % limit)));
    expect(server.failure).toBeUndefined();
    channel.receive(status(limit));
    expect(server.failure?.code).toBe('08P01');
  });
});

test('so many cancel requests are under way for one server, and the next is answered at once', () => {
  const { runtime, channels } = idleHost();
  const [servers, { server }, done] = [
    new ServerSet(runtime, DESTINATION, {} as never),
    idleServer(),
    vi.fn(),
  ];
  const limit = stated('MAX_CANCELS_PER_SERVER');
  times(limit + 1, () => servers.cancel(server, done));
  expect([channels.length, done.mock.calls.length]).toEqual([limit, 1]);
  channels[0].listener?.onClose(undefined);
  servers.cancel(server, done);
  expect([channels.length, done.mock.calls.length]).toEqual([limit + 1, 2]);
});

describe('cancel requests for other poolers', () => {
  const limit = stated('MAX_QUEUED');

  function fill() {
    const { runtime, channels, warnings } = idleHost(`
      [pgtether]
      peer_id = 1
      cancel_wait_timeout = 1
      [peers]
      2 = host=127.0.0.1 port=1 pool_size=2
      3 = host=127.0.0.1 port=1`);
    const peers = new Peers(runtime);
    const answered: number[] = [];
    const keys = {
      2: newCancelKey({ worker: 0, workers: 1 }, 2, false),
      3: newCancelKey({ worker: 0, workers: 1 }, 3, false),
    };
    const forward = (number: number, peer: 2 | 3 = 2) =>
      peers.forward(keys[peer], () => answered.push(number));
    times(limit, forward);
    return { runtime, peers, channels, warnings, answered, forward };
  }

  test('wait up to their limit, in order, and hold up no other peer', () => {
    const { channels, warnings, answered, forward } = fill();
    expect([channels.length, answered]).toEqual([2, []]);
    forward(-1);
    expect([answered, warnings.length]).toEqual([[-1], 1]);
    channels[0].listener?.onEnd();
    forward(-2, 3);
    for (const channel of channels.slice(2)) channel.listener?.onEnd();
    expect(answered).toEqual([-1, 0, 2, -2]);
  });

  test('are not sent once their time is up, and make way for those that have some left', () => {
    const { runtime, peers, channels, answered, forward } = fill();
    channels[0].listener?.onEnd();
    runtime.now = () => 500;
    forward(-1);
    peers.tick(1_000);
    expect(answered).toHaveLength(1);
    peers.tick(1_001);
    expect([answered.length, channels.length]).toEqual([limit, 4]);
    channels[3].listener?.onEnd();
    expect([answered.at(-1), peers.usage()]).toEqual([-1, []]);
  });
});

describe('pools', () => {
  const REFUSAL = expect.objectContaining({ response: expect.objectContaining({ code: '53300' }) });
  const spare = stated('SPARE_COUNTERS');

  /** To fill the real table would take seconds, so this one is small. */
  function start(slots: number, line = '') {
    const counterTable = new SharedCounterTable(
      { ...allocateSharedCounters(1), directory: allocateDirectory(slots, 64) },
      0,
    );
    const statistics = new Statistics(allocateStatistics(1), 0);
    const { runtime } = idleHost(`[databases]\n* = host=127.0.0.1 port=1 ${line}`, {
      counterTable,
      statistics,
    });
    const pools = new Pools(runtime, readRouters());
    const registry = new ClientRegistry(runtime, pools.sharedLimits, () => {});
    const admit = (database: string, user: string) =>
      registry.admit(
        { database, user, replication: 'none', toConsole: false, longKey: false, from: '' },
        () => ({}) as never,
      );
    return { counterTable, pools, admit };
  }

  test.each([
    ['', 7],
    ['replicas=127.0.0.1:2,127.0.0.1:3', 7 + 3 * 3],
  ])('with "%s" take %i entries, where they share neither database nor user', (line, expected) => {
    const { counterTable, pools, admit } = start(2 * spare, line);
    const free = ['a', 'b'].map((name) => {
      new ListenConnection(pools.get(name, name), 'UTF8');
      admit(name, name);
      return counterTable.free;
    });
    expect(free[0] - free[1]).toBeLessThanOrEqual(expected);
    expect(free[0] - free[1]).toBeGreaterThan(expected - 3);
  });

  test('are refused when only the spare entries are left, until one has gone', () => {
    const { counterTable, pools, admit } = start(spare + 20);
    pools.get('kept', 'ann').clients++;
    pools.get('idle', 'ann');
    while (counterTable.free > spare) counterTable.open([`${counterTable.free}`]);
    pools.get('last', 'ann');
    expect(() => pools.get('more', 'ann')).toThrow(REFUSAL);
    pools.get('kept', 'ann');
    pools.tick(0);
    pools.get('more', 'ann').clients++;

    while (counterTable.free > 2) counterTable.open([`rest ${counterTable.free}`]);
    admit('kept', 'ann');
    expect(() => admit('kept', 'bob')).toThrow(REFUSAL);
    admit('kept', 'ann');
  });
});
