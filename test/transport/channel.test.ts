/** What every transport promises. It runs on Node's sockets, on the addon, and on the addon under AddressSanitizer. */

import { spawn } from 'node:child_process';
import { constants, randomBytes, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { type ConnectionOptions, connect as connectTls, TLSSocket } from 'node:tls';
import { Worker } from 'node:worker_threads';
import { describe, expect, onTestFinished, test } from 'vitest';
import { certificateHash } from '../../src/client/certificate.js';
import type { TlsConfig } from '../../src/config/config.js';
import { duplicate } from '../../src/daemon/net/descriptors.js';
import { isTlsFault } from '../../src/daemon/net/tls-session.js';
import { useCertificates } from '../support/certificates.js';
import { until } from '../support/until.js';
import { DEFAULTS, dial, End, kept, listen, NATIVE, serve, transport, turns } from './ends.js';

const LINUX = process.platform === 'linux';
const LARGE = randomBytes(12 * 1024 * 1024);

const { certify } = useCertificates();
const pem = (...request: Parameters<typeof certify>) => {
  const { key, cert } = certify(...request);
  return { key: readFileSync(key, 'utf8'), cert: readFileSync(cert, 'utf8') };
};
const { cert: ca } = pem('ca');
const middle = pem('middle', { ca: 'ca' });
const own = pem('server', { ca: 'ca', names: 'DNS:localhost' });
const holder = pem('holder', { ca: 'ca' });
const stranger = pem('stranger');
const underLeaf = pem('under-leaf', { ca: 'middle' });

/** With `direct`, the channel has read the start of the handshake before it is asked to answer. */
async function secured(tls: Partial<TlsConfig> = {}, options: ConnectionOptions = {}, direct = false) {
  const { end, peer: plain } = await (await listen())();
  const config = { ...DEFAULTS.clientTls, mode: 'require' as const, ...own, ...tls };
  const peer = kept(connectTls({ socket: plain, rejectUnauthorized: false, ...options }));
  if (direct) await until(() => end.length > 0);
  end.length = 0;
  const [client] = await Promise.all([
    end.channel.acceptTls(Buffer.concat(end.chunks.splice(0)), config),
    once(peer, 'secureConnect').catch(() => {}),
  ]);
  return { end, peer, plain, client };
}

async function unsecured() {
  const { end, peer } = await (await listen())();
  return { end, peer, plain: peer };
}

test('the transport is the one that this run is for', () => {
  const { PGTETHER_TRANSPORT = 'native', PGTETHER_TEST_ADDON } = process.env;
  expect(transport.name).toBe(PGTETHER_TRANSPORT);
  if (PGTETHER_TEST_ADDON)
    expect(process.report.getReport()).toHaveProperty('sharedObjects.1', process.env.LD_PRELOAD);
});

describe.each([
  ['without TLS', unsecured],
  ['with TLS', () => secured()],
])('%s', (_, open: () => Promise<{ end: End; peer: Socket; plain: Socket }>) => {
  test('it knows its ends, and each side can close before the other', async () => {
    const { end, peer } = await open();
    expect(end.channel.describe()).toMatchObject({
      remote: { host: '127.0.0.1', port: peer.localPort },
      local: { host: '127.0.0.1', port: peer.remotePort },
    });
    expect(end.channel.peerUser()).toBeUndefined();
    peer.end('question');
    await end.until('end');
    end.write('answer');
    end.channel.end();
    expect([end.text, String(Buffer.concat(await peer.toArray()))]).toEqual(['question', 'answer']);
    await end.until('close');
    await turns();
    expect([end.events.filter((event) => event !== 'drain'), end.error]).toEqual([
      ['end', 'close'],
      undefined,
    ]);
  });

  test('what the peer cannot take is queued, in order, and is sent before the end', async () => {
    const { end, peer } = await open();
    const sizes = [1, 100, 5_000, 16_384, 65_536, 3, 200_000];
    let taken = true;
    for (let at = 0, count = 0; at < LARGE.length; count++) {
      const size = sizes[count % sizes.length] as number;
      taken = end.write(LARGE.subarray(at, at + size));
      at += size;
    }
    expect([taken, end.channel.sending, end.channel.lend()]).toEqual([false, true, undefined]);
    end.channel.end(true);
    expect(Buffer.concat(await peer.toArray()).equals(LARGE)).toBe(true);
    await end.until('drain');
    expect(end.channel.sending).toBe(false);
  });

  test('a paused channel gets nothing, holds the peer back, and loses nothing', async () => {
    const { end, peer } = await open();
    end.afterData = () => end.channel.pause();
    peer.write(LARGE);
    await until(() => end.length > 0);
    await turns();
    expect([end.chunks.length, peer.writableLength]).toEqual([1, LARGE.length]);
    end.afterData = () => {
      end.channel.pause();
      setImmediate(() => end.channel.resume());
    };
    end.channel.resume();
    await until(() => end.length >= LARGE.length);
    expect(Buffer.concat(end.chunks).equals(LARGE)).toBe(true);
  });

  test('the last bytes of a burst arrive with none behind them', async () => {
    const { end, peer } = await open();
    for (const size of [65_536, 65_537, 70_000, 16_385]) {
      end.length = 0;
      end.channel.pause();
      for (const part of [1, size - 2, 1]) await new Promise((done) => peer.write(Buffer.alloc(part), done));
      end.channel.resume();
      await until(() => end.length === size);
    }
    expect(end.events).toEqual([]);
  });

  test.each(['reading', 'writing'])(
    'a reset while it is %s closes it once, with the error',
    async (activity) => {
      const { end, peer, plain } = await open();
      // To libuv, a reset that comes together with data is a mere end.
      peer.write('x');
      await until(() => end.length > 0);
      if (activity === 'writing') {
        end.channel.pause();
        end.write(LARGE);
      }
      plain.resetAndDestroy();
      await end.until('close');
      end.write('late');
      end.channel.end();
      end.channel.destroy();
      await turns();
      expect(end.events.filter((event) => event === 'close')).toHaveLength(1);
      expect(end.error?.message).toMatch(/ECONNRESET|EPIPE/);
    },
  );

  test('one that is destroyed in the turn in which it is ready gets nothing more', async () => {
    const pairs = [await open(), await open()];
    for (const { end } of pairs) end.afterData = () => pairs.map((pair) => pair.end.channel.destroy());
    for (const { peer } of pairs) peer.write('x');
    for (const { end } of pairs) await end.until('close');
    expect(pairs.map(({ end }) => end.text).join('')).toBe('x');
  });
});

test('more sockets can be ready than one call names', async () => {
  const open = await listen();
  const pairs = await Promise.all(Array.from({ length: 1_100 }, open));
  for (const { peer } of pairs) peer.write(String(peer.localPort));
  await until(() => pairs.every(({ end }) => end.length > 0));
  expect(pairs.filter(({ end }) => end.text !== String(end.channel.describe().remote?.port))).toEqual([]);
});

describe('sockets that are ready in the same turn', () => {
  async function crowd(count: number) {
    const open = await listen();
    const pairs = [];
    while (pairs.length < count) pairs.push(await open());
    return pairs;
  }

  test('each has its own bytes read, and its own answer sent', async () => {
    const pairs = await crowd(80);
    for (const [at, { end, peer }] of pairs.entries()) {
      end.afterData = () => void end.write(`${end.text}!`);
      peer.write(`question ${at}`);
    }
    const answers = await Promise.all(pairs.map(async ({ peer }) => String(await once(peer, 'data'))));
    expect(answers).toEqual(pairs.map((_, at) => `question ${at}!`));
  });

  test('one that another pauses and lends has lost nothing', async () => {
    const [first, second] = await crowd(2);
    let lentAt: number | undefined;
    first.end.afterData = () => {
      second.end.channel.pause();
      if (second.end.channel.lend() !== undefined) lentAt = second.end.length;
    };
    first.peer.write('first');
    second.peer.write('second');
    await until(() => first.end.length > 0);
    await turns();
    // Whoever has the descriptor must find there all that had not been delivered.
    if (lentAt !== undefined) expect(second.end.length).toBe(lentAt);
    second.end.channel.resume();
    await until(() => second.end.text === 'second');
  });

  test('a write that falls short keeps its order, and holds up no other', async () => {
    const [asker, deaf, other] = await crowd(3);
    const piece = (at: number) => LARGE.subarray(4000 * at, 4000 * (at + 1));
    const PIECES = 3000;
    asker.end.afterData = () => {
      for (let at = 0; at < PIECES; at++) for (const { end } of [deaf, other]) end.write(piece(at));
      for (const { end } of [deaf, other]) end.channel.end(true);
    };
    asker.peer.write('go');
    for (const { peer } of [other, deaf])
      expect(Buffer.concat(await peer.toArray()).equals(LARGE.subarray(0, 4000 * PIECES))).toBe(true);
  });
});

describe('accepting TLS', () => {
  test('goes on from what has been read, and tells what was agreed', async () => {
    const { end, peer, client } = await secured({}, { ALPNProtocols: ['h2', 'postgresql'] }, true);
    expect(client).toMatchObject({ alpn: true, doubt: 'none was sent' });
    expect(end.channel.describe().tls).toEqual({
      description: 'TLSv1.3/TLS_AES_256_GCM_SHA384',
      binding: certificateHash(new X509Certificate(own.cert).raw),
      commonName: undefined,
      verified: false,
    });
    expect(end.channel.lend()).toBeUndefined();
    peer.write('hello');
    await until(() => end.text === 'hello');
  });

  test.each([
    ['the authority signed', holder, 'holder'],
    ['signed itself', stranger, undefined],
    ['a mere holder signed', { ...underLeaf, cert: underLeaf.cert + middle.cert }, undefined],
  ])('a certificate that %s', async (_, identity, commonName) => {
    const { end, client } = await secured({ ca }, identity);
    expect([end.channel.describe().tls?.commonName, client.doubt === undefined]).toEqual([
      commonName,
      !!commonName,
    ]);
  });

  test.each<[Partial<TlsConfig>, string]>([
    [
      { maxVersion: 'TLSv1.2', ciphers: 'ECDHE-ECDSA-CHACHA20-POLY1305' },
      'TLSv1.2/ECDHE-ECDSA-CHACHA20-POLY1305',
    ],
    [{ ciphers: 'TLS_AES_128_GCM_SHA256:HIGH' }, 'TLSv1.3/TLS_AES_128_GCM_SHA256'],
  ])('%o is kept to', async (tls, description) => {
    expect((await secured(tls)).end.channel.describe().tls?.description).toBe(description);
  });

  test.each<[Partial<TlsConfig>, ConnectionOptions]>([
    [{ minVersion: 'TLSv1.3' }, { maxVersion: 'TLSv1.2' }],
    [{ ecdhCurve: 'secp384r1' }, { ecdhCurve: 'X25519' }],
    [
      { ciphers: 'ECDHE-ECDSA-AES256-GCM-SHA384' },
      { maxVersion: 'TLSv1.2', ciphers: 'ECDHE-ECDSA-AES128-GCM-SHA256' },
    ],
    [{}, { ALPNProtocols: ['h2'] }],
  ])('%o refuses %o', async (tls, options) => {
    await expect(secured(tls, options)).rejects.toSatisfy(isTlsFault);
  });

  test('a large write is taken up again under a cipher for which OpenSSL makes several records at once', async () => {
    const { end, peer } = await secured(
      { maxVersion: 'TLSv1.2', ciphers: 'ECDHE-ECDSA-AES128-SHA256' },
      { secureOptions: constants.SSL_OP_NO_ENCRYPT_THEN_MAC },
    );
    end.write(LARGE);
    end.channel.end(true);
    const received = Buffer.concat(await peer.toArray());
    expect([end.error, received.equals(LARGE)]).toEqual([undefined, true]);
  });

  test('sends the chain behind its certificate', async () => {
    const { peer } = await secured({ ...underLeaf, cert: underLeaf.cert + middle.cert });
    expect(peer.getPeerCertificate(true).issuerCertificate.subject.CN).toBe('middle');
  });

  test('neither resumes nor renegotiates', async () => {
    const open = await listen();
    const config = { ...DEFAULTS.clientTls, ...own, maxVersion: 'TLSv1.2' as const };
    const shakeHands = async (session?: Buffer) => {
      const { end, peer: socket } = await open();
      const peer = kept(connectTls({ socket, session, rejectUnauthorized: false }));
      await Promise.all([end.channel.acceptTls(Buffer.alloc(0), config), once(peer, 'secureConnect')]);
      return peer;
    };
    const second = await shakeHands((await shakeHands()).getSession());
    expect(second.isSessionReused()).toBe(false);
    second.resume().renegotiate({ rejectUnauthorized: false }, () => {});
    expect(String(await once(second, 'error'))).toContain('no renegotiation');
  });

  test('a damaged record closes the channel, and is not passed on', async () => {
    const { end, plain } = await secured();
    plain.write(Buffer.concat([Buffer.from([23, 3, 3, 0, 40]), Buffer.alloc(40, 'x')]));
    await end.until('close');
    expect([end.text, end.error?.message]).toEqual(['', expect.stringContaining('bad record mac')]);
  });

  test.each(['the peer leaves', 'it is destroyed'])('closes once if %s in mid-handshake', async (how) => {
    const { end, peer } = await (await listen())();
    const accepting = end.channel.acceptTls(Buffer.from([22, 3]), { ...DEFAULTS.clientTls, ...own });
    if (how === 'the peer leaves') peer.end();
    else end.channel.destroy();
    await expect(accepting).rejects.toSatisfy((error: Error) => !isTlsFault(error));
    await end.until('close');
    await turns();
    expect(end.events).toEqual(['close']);
  });
});

describe('dialling', () => {
  /** Agrees to TLS, sends the name that it was asked for, and echoes. */
  const serveTls = (identity = own) =>
    serve((socket) =>
      socket.once('data', () => {
        socket.write('S');
        const secure = kept(new TLSSocket(socket, { isServer: true, ...identity }));
        secure.once('secure', () => secure.write(`${secure.servername} `) && secure.pipe(secure));
      }),
    );

  test('what is written early is sent once it has connected', async () => {
    const end = dial(await serve((socket) => socket.pipe(socket)));
    end.write('early');
    await until(() => end.text === 'early');
  });

  test('a refusal names the address', async () => {
    // The port of a connection's own end is taken, and no one listens on it.
    const port = (await unsecured()).peer.localPort as number;
    const end = dial(port);
    await end.until('close');
    expect(end.error?.message).toBe(`connect ECONNREFUSED 127.0.0.1:${port}`);
  });

  test('one that is given up closes its socket', async () => {
    const sockets: Socket[] = [];
    const end = dial(await serve((socket) => sockets.push(socket.resume())), { mode: 'require' });
    await until(() => sockets.length > 0);
    end.channel.destroy();
    await until(() => sockets[0]?.closed);
    await end.until('close');
    expect([end.events, end.error]).toEqual([['close'], undefined]);
  });

  test('a verified server is sent its name, and then what was written', async () => {
    const end = dial(await serveTls(), { mode: 'verify-full', ca }, 'localhost');
    end.write('early');
    await until(() => end.text === 'localhost early');
    expect(end.channel.describe().tls?.binding).toEqual(certificateHash(new X509Certificate(own.cert).raw));
  });

  test.each<[string, Partial<TlsConfig>, string, RegExp]>([
    ['another name', { mode: 'verify-full', ca }, 'other', /not in the cert/],
    ['another authority', { mode: 'verify-ca', ca: stranger.cert }, 'localhost', /certificate/],
    ['the public authorities', { mode: 'verify-full' }, 'localhost', /certificate/],
  ])('a server is refused where %s is wanted', async (_, tls, host, cause) => {
    const end = dial(await serveTls(), tls, host);
    end.write('secret');
    await end.until('close');
    expect([end.text, end.error?.message]).toEqual(['', expect.stringMatching(cause)]);
  });
});

describe('a descriptor', () => {
  test('that is lent can be taken back, or be left to another process with what is unread', async () => {
    const { end, peer } = await unsecured();
    end.channel.lend();
    peer.write('one');
    await turns();
    expect(end.text).toBe('');
    end.channel.resume();
    await until(() => end.text === 'one');
    end.write('first ');
    const fd = end.channel.lend() as number;
    await new Promise((done) => peer.end('second', done));
    spawn('cat', { stdio: [fd, fd, 'inherit'] });
    end.channel.destroy();
    expect(String(Buffer.concat(await peer.toArray()))).toBe('first second');
  });

  test('can be adopted', async () => {
    const { end, peer } = await unsecured();
    const [copy] = await duplicate([end.channel.lend() as number]);
    end.channel.destroy();
    const heir = new End(transport.adopt(copy?.fd as number));
    peer.write('hello');
    await until(() => heir.text === 'hello');
    expect(heir.channel.describe()).toEqual(end.channel.describe());
  });

  test('closes with its thread, even if that is ended by force', async () => {
    const {
      descriptor,
      port = 0,
      close,
    } = await transport.listen({ host: '127.0.0.1', port: 0 }, DEFAULTS, undefined);
    onTestFinished(close);
    const module = new URL('../../dist/daemon/net/transports.js', import.meta.url);
    const code = `import('${module}').then(({ transportOf }) => {
      const { config, descriptor } = require('node:worker_threads').workerData;
      const receive = (channel) => {
        channel.listener = { onData() { channel.writeNow(Buffer.from('!'), 0, 1); for (;;); } };
      };
      transportOf(config).share([descriptor], { config: () => config, log: console, receive });
    })`;
    const worker = new Worker(code, {
      eval: true,
      execArgv: [],
      workerData: { config: DEFAULTS, descriptor },
    });
    const peer = kept(connect(port, '127.0.0.1'));
    peer.write('?');
    expect(String(await once(peer, 'data'))).toBe('!');
    await Promise.all([worker.terminate(), once(peer, 'end')]);
  });
});

describe.runIf(LINUX)('TCP options', () => {
  /** When the kernel will first probe the accepted end. Its table counts in hundredths of a second. */
  async function secondsToProbe(settings = {}): Promise<number> {
    const { peer } = await (await listen(settings))();
    const ends = [peer.remotePort, peer.localPort].map(
      (port) => `0100007F:${port?.toString(16).padStart(4, '0')}`,
    );
    const row = new RegExp(`${ends.join(' ')} 01 \\S+ 02:(\\w+)`, 'i').exec(
      readFileSync('/proc/net/tcp', 'latin1'),
    );
    return Number.parseInt(row?.[1] ?? '', 16) / 100;
  }

  test('keepalive is as set, and by default Node is not let choose the probes', async () => {
    const system = Number(readFileSync('/proc/sys/net/ipv4/tcp_keepalive_time', 'latin1'));
    expect(await secondsToProbe()).toBeCloseTo(NATIVE ? 60 : system, -2);
    expect(await secondsToProbe({ tcpKeepidleMs: 500_000 })).toBeCloseTo(500, -2);
    expect(await secondsToProbe({ tcpKeepalive: false })).toBeNaN();
  });

  test.runIf(NATIVE)('tcp_user_timeout ends a connection whose data is not taken', async () => {
    const { end } = await (await listen({ tcpUserTimeout: 100 }))();
    end.write(LARGE);
    await end.until('close');
    expect(end.error?.message).toContain('ETIMEDOUT');
  });
});
