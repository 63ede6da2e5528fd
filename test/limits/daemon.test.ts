/** The limits of the parts that touch sockets and files. None needs a server. */

import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { Server as HttpServer } from 'node:http';
import { type AddressInfo, connect, createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { readTextFile } from '../../src/config/text-file.js';
import { ProcessLog } from '../../src/daemon/log.js';
import { Handshake } from '../../src/daemon/login/handshake.js';
import { SocketChannel } from '../../src/daemon/net/socket-channel.js';
import { Supervisor } from '../../src/daemon/supervisor.js';
import { createSandbox } from '../support/sandbox.js';
import { IdleChannel, idleHost } from './stand-ins.js';
import { stated } from './stated.js';

/** No client logs in, so it never looks for its server. */
async function startSupervisor(settings = ''): Promise<Supervisor> {
  const { config } = parseConfig(`
    [databases]
    * = host=127.0.0.1 port=1
    [pgtether]
    listen_addr = 127.0.0.1
    listen_port = 0
    unix_socket_dir =
    ${settings}`);
  const supervisor = await Supervisor.start(config, idleHost().runtime.log);
  onTestFinished(() => supervisor.close());
  return supervisor;
}

test('a connection that has not logged in is read only so far ahead', () => {
  const channel = new IdleChannel();
  new Handshake(channel as never, idleHost().runtime.config, 0);
  channel.receive(Buffer.alloc(stated('MAX_UNREAD_BYTES', 'handshake')));
  expect(channel.paused).toBe(false);
  channel.receive(Buffer.alloc(1));
  expect(channel.paused).toBe(true);
});

test('a peer that does not hang up is cut off', async () => {
  const server = createServer({ pauseOnConnect: true });
  onTestFinished(() => void server.close());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const peer = connect({
    host: '127.0.0.1',
    port: (server.address() as AddressInfo).port,
    allowHalfOpen: true,
  });
  onTestFinished(() => void peer.destroy());
  const channel = SocketChannel.adopt((await once(server, 'connection'))[0]);
  const next = () =>
    new Promise((resolve) => {
      channel.listener = {
        onData: () => resolve('data'),
        onClose: () => resolve('closed'),
        onDrain() {},
        onEnd() {},
      };
    });
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] });
  onTestFinished(() => void vi.useRealTimers());
  channel.end();
  vi.advanceTimersByTime(stated('LINGER_MS') - 1);
  peer.on('error', () => {}).write('x');
  expect(await next()).toBe('data');
  vi.advanceTimersByTime(1);
  expect(await next()).toBe('closed');
});

test.each([
  ['paused', (it: Supervisor, name: string, on: boolean) => (on ? it.pause(name) : it.resume(name))],
  ['disabled', (it: Supervisor, name: string, on: boolean) => it.setEnabled(name, !on)],
] as const)('so many databases can be %s by name', async (list, set) => {
  const supervisor = await startSupervisor();
  const limit = stated('MAX_NAMED_DATABASES');
  supervisor.adminState = {
    ...supervisor.adminState,
    [list]: Array.from({ length: limit - 1 }, (_, at) => `d${at}`),
  };
  await set(supervisor, 'last', true);
  await expect(set(supervisor, 'more', true)).rejects.toThrow('too many databases');
  await set(supervisor, 'd0', true);
  await set(supervisor, 'd0', false);
  await set(supervisor, 'more', true);
  expect(supervisor.adminState[list]).toHaveLength(limit);
});

describe('HTTP', () => {
  const START = 'GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nPadding: ';

  async function start() {
    const listen = vi.spyOn(HttpServer.prototype, 'listen');
    onTestFinished(() => listen.mockRestore());
    const { httpPort } = await startSupervisor('http_addr = 127.0.0.1\nhttp_port = 0');
    const statusOf = async (request: string) => {
      const socket = connect(Number(httpPort), '127.0.0.1');
      socket.write(request);
      return (await text(socket)).split(' ')[1];
    };
    return {
      statusOf,
      server: listen.mock.contexts.find((each) => each instanceof HttpServer) as HttpServer,
    };
  }

  test('headers may be so long', async () => {
    const { statusOf } = await start();
    const limit = stated('MAX_HEADER_BYTES');
    expect(await statusOf(`${START.padEnd(limit - 4, 'x')}\r\n\r\n`)).toBe('200');
    // Node leaves the punctuation out of its count.
    expect(await statusOf(`${START}${'x'.repeat(limit)}\r\n\r\n`)).toBe('431');
  });

  // Node's own timers cannot be faked, so the times are checked and then shortened.
  test('a request may take so long, and a peer be silent so long', async () => {
    const { statusOf, server } = await start();
    const [request, idle] = [stated('REQUEST_TIMEOUT_MS'), stated('IDLE_TIMEOUT_MS')];
    expect(server).toMatchObject({ headersTimeout: request, requestTimeout: request, timeout: idle });
    server.timeout = 1;
    expect(await statusOf('')).toBeUndefined();
    Object.assign(server, { headersTimeout: 1, requestTimeout: 1, timeout: idle });
    expect(await statusOf(START)).toBe('408');
  });
});

test('lines are dropped while so much of the log waits for its reader', () => {
  const limit = stated('MAX_UNREAD_BYTES', 'log');
  const write = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  const unread = vi.spyOn(process.stderr, 'writableLength', 'get');
  onTestFinished(() => void vi.restoreAllMocks());
  for (const bytes of [limit - 1, limit]) {
    unread.mockReturnValue(bytes);
    new ProcessLog(idleHost().runtime.config, {}).info({}, `at ${bytes}`);
  }
  expect(write.mock.calls).toEqual([[expect.stringContaining(`at ${limit - 1}`)]]);
});

describe('a file of settings', () => {
  function saver() {
    const folder = createSandbox();
    return (name: string, content: string) => {
      writeFileSync(join(folder, name), content);
      return join(folder, name);
    };
  }

  test('may be so long', () => {
    const [save, limit] = [saver(), stated('MAX_FILE_BYTES')];
    expect(readTextFile(save('a', ' '.repeat(limit))).length).toBe(limit);
    expect(() => readTextFile(save('a', ' '.repeat(limit + 1)))).toThrow('over the limit');
  });

  test('may include so many, so deep', () => {
    const save = saver();
    const nested = (depth: number): string =>
      depth === 0 ? '[pgtether]\n' : `%include ${save(`${depth}`, nested(depth - 1))}\n`;
    const [count, depth] = [stated('MAX_INCLUDES'), stated('MAX_INCLUDE_DEPTH')];
    parseConfig(nested(1).repeat(count));
    expect(() => parseConfig(nested(1).repeat(count + 1))).toThrow('files are included');
    parseConfig(nested(depth));
    expect(() => parseConfig(nested(depth + 1))).toThrow('nests over');
  });
});
