import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { expect, onTestFinished, test, vi } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { MAX_NAMES, NameCache, type Resolver } from '../../src/daemon/net/name-cache.js';
import { transportOf } from '../../src/daemon/net/transports.js';
import { until } from '../support/until.js';

const { config } = parseConfig('[databases]\n* = host=127.0.0.1\n[pgtether]\nauth_type = trust\n');
const failure = (code: string) => Object.assign(new Error(code), { code });

function setUp(...addresses: string[]) {
  const clock = { nowMs: 0 };
  const resolve = vi.fn<Resolver>().mockResolvedValue(addresses);
  const settings = { dnsMaxTtlMs: 15_000, dnsNxdomainTtlMs: 5_000 };
  const names = new NameCache(
    () => settings,
    resolve,
    () => clock.nowMs,
  );
  return { clock, resolve, names };
}

function connect(names: NameCache, port: number) {
  const channel = transportOf(config).dial({ host: 'db.test', port, peer: true }, config, names);
  const listener = { onData: vi.fn(), onDrain: vi.fn(), onEnd: vi.fn(), onClose: vi.fn() };
  channel.listener = listener;
  onTestFinished(() => channel.destroy());
  return { channel, listener };
}

async function echoServer() {
  const server = createServer((socket) => socket.on('error', () => {}).pipe(socket));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  return { server, port: (server.address() as AddressInfo).port };
}

test('one look-up serves until dns_max_ttl, and its addresses take turns', async () => {
  const { clock, resolve, names } = setUp('a', 'b');
  const turns = await Promise.all([1, 2, 3].map(() => names.addressesOf('db.test')));
  expect(turns.map(String)).toEqual(['a,b', 'b,a', 'a,b']);
  clock.nowMs = 14_000;
  await names.addressesOf('db.test');
  expect(resolve).toHaveBeenCalledTimes(1);
  expect(names.list()).toEqual([{ name: 'db.test', ttlMs: 1_000, addresses: ['a', 'b'] }]);
  clock.nowMs = 15_000;
  await names.addressesOf('db.test');
  expect(resolve).toHaveBeenCalledTimes(2);
});

test('a failure is kept for dns_nxdomain_ttl, and an unreachable resolver leaves the last answer', async () => {
  const { clock, resolve, names } = setUp('a');
  resolve.mockRejectedValueOnce(failure('ENOTFOUND'));
  for (const nowMs of [0, 4_999]) {
    clock.nowMs = nowMs;
    await expect(names.addressesOf('db.test')).rejects.toThrow('could not look up db.test: ENOTFOUND');
  }
  clock.nowMs = 5_000;
  expect(await names.addressesOf('db.test')).toEqual(['a']);
  clock.nowMs = 20_000;
  resolve.mockRejectedValueOnce(failure('EAI_AGAIN'));
  expect(await names.addressesOf('db.test')).toEqual(['a']);
});

test('the cache is bounded, and keeps the names that have connections', async () => {
  const { names } = setUp('a');
  names.watch('kept', 'a', () => {});
  for (let i = 0; i < MAX_NAMES + 10; i++) await names.addressesOf(`name${i}`);
  expect(names.list()).toHaveLength(MAX_NAMES);
  expect(names.list()[0]?.name).toBe('kept');
});

test('an address that refuses is passed over, and if all do, each is named', async () => {
  const { server, port } = await echoServer();
  const { names } = setUp('127.0.0.2', '127.0.0.1');
  const { channel, listener } = connect(names, port);
  channel.write(Buffer.from('early'), 0, 5);
  await until(() => listener.onData.mock.calls.length > 0);
  expect(channel.describe().remote).toEqual({ host: '127.0.0.1', port });
  server.close();
  const { onClose } = connect(names, port).listener;
  await until(() => onClose.mock.calls.length > 0);
  expect(onClose.mock.calls[0]?.[0].message).toMatch(/REFUSED 127.0.0.1.*REFUSED 127.0.0.2/);
});

test('a channel is outdated when its address has gone, and not by a failed look-up', async () => {
  const { clock, resolve, names } = setUp('127.0.0.1');
  const { channel, listener } = connect(names, (await echoServer()).port);
  await until(() => channel.describe().remote !== undefined);
  const expire = () => {
    clock.nowMs += 15_000;
    names.tick();
    return new Promise(setImmediate);
  };
  await expire();
  resolve.mockRejectedValueOnce(failure('ENOTFOUND'));
  await expire();
  expect(channel.outdated).toBe(false);
  resolve.mockResolvedValue(['127.0.0.2']);
  await expire();
  expect(channel.outdated).toBe(true);
  channel.destroy();
  await until(() => listener.onClose.mock.calls.length > 0);
  await expire();
  expect(resolve).toHaveBeenCalledTimes(4);
});

test('a channel that is destroyed does not wait for its look-up', async () => {
  const { resolve, names } = setUp();
  resolve.mockReturnValue(new Promise(() => {}));
  const { channel, listener } = connect(names, 1);
  channel.destroy();
  expect(listener.onClose).not.toHaveBeenCalled();
  await until(() => listener.onClose.mock.calls.length === 1);
});
