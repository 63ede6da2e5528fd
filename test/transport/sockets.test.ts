import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { type AddressInfo, connect as connectPlain, createServer, type Socket } from 'node:net';
import { connect } from 'node:tls';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { serverAccount } from '../../src/cli/postgres/account.js';
import { checkHostName } from '../../src/client/certificate.js';
import { transportOf } from '../../src/daemon/net/transports.js';
import { useCertificates } from '../support/certificates.js';
import { cancelRequest, gssEncRequest, query, sslRequest, startup, terminate } from '../support/messages.js';
import { type PoolerOptions, startTestPooler } from '../support/pooler.js';
import { PROGRAM, portIn, startProgram, writeIni } from '../support/pooler-process.js';
import { usePostgres } from '../support/postgres.js';
import { runProgram } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { createSandbox } from '../support/sandbox.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const NATIVE = transportOf({ transport: 'auto' }).name === 'native';
const FULL_SOCKETS = NATIVE || Number.parseInt(process.versions.node, 10) >= 22;
const ABSTRACT = `@pgtether-test-${process.pid}`;
const LOGIN = startup({ user: 'postgres', database: 'postgres' });
const ENCRYPTED = 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()';

const { path, certify } = useCertificates();
const ca = certify('ca');
const otherCa = certify('other-ca');
const server = certify('server', { ca: 'ca', names: 'DNS:localhost' });
const renewed = certify('renewed', { ca: 'other-ca', names: 'DNS:localhost' });
const holder = certify('holder', { ca: 'ca' });
certify('forged', { ca: 'other-ca' });

const postgres = usePostgres(
  ['holder', 'only_tls', 'never_tls'].map((name) => `CREATE ROLE ${name} LOGIN PASSWORD 'secret';`).join(''),
  {
    settings: { ssl: 'on', ssl_cert_file: server.cert, ssl_key_file: server.key, ssl_ca_file: ca.cert },
    hba: `host all postgres 127.0.0.1/32 trust
          local all postgres trust
          hostssl all holder 127.0.0.1/32 cert
          hostssl all only_tls 127.0.0.1/32 scram-sha-256
          hostnossl all never_tls 127.0.0.1/32 trust`,
  },
);

type Settings = NonNullable<PoolerOptions['settings']>;

const offering = (mode: string, { key, cert } = server): Settings => ({
  client_tls_sslmode: mode,
  client_tls_key_file: key,
  client_tls_cert_file: cert,
  client_tls_ca_file: ca.cert,
});
const start = (settings: Settings, options: PoolerOptions = {}) =>
  startTestPooler(postgres, { settings, ...options });

/** What psql prints, or its complaint. */
async function psql(port: number, conninfo: string, sql = 'SELECT 1'): Promise<string> {
  const { stdout, stderr } = await runProgram(postgres, 'psql', { port }, ['-XAtwc', sql, conninfo]);
  return (stdout + stderr).trim();
}

function direct(port: number, ALPNProtocols = ['postgresql']) {
  const socket = connect({ host: '127.0.0.1', port, ALPNProtocols, rejectUnauthorized: false });
  onTestFinished(() => void socket.destroy());
  return socket;
}

async function allOf(socket: Socket): Promise<string> {
  return Buffer.concat(await socket.toArray()).toString('latin1');
}

describe('clients', () => {
  const holding = (name: string) => `sslmode=require sslcert=${path(name)}.crt sslkey=${path(name)}.key`;
  const [IN, NO_TLS, NO_CERTIFICATE] = [/^1$/, /does not support SSL/, /valid client certificate/];

  test.each([
    ['disable', IN, NO_TLS, NO_TLS, NO_TLS],
    ['allow', IN, IN, IN, IN],
    ['prefer', IN, IN, IN, IN],
    ['require', /SSL required/, IN, IN, IN],
    ['verify-ca', /SSL required/, NO_CERTIFICATE, NO_CERTIFICATE, IN],
    ['verify-full', /SSL required/, NO_CERTIFICATE, NO_CERTIFICATE, IN],
  ])('client_tls_sslmode = %s', async (mode, ...expected) => {
    const { port, socketDir } = await start(offering(mode));
    const tries = [
      'sslmode=disable',
      'sslmode=require',
      holding('forged'),
      holding('holder'),
      `host=${socketDir}`,
    ];
    expect(await Promise.all(tries.map((conninfo) => psql(port, conninfo)))).toEqual(
      [...expected, IN].map((pattern) => expect.stringMatching(pattern)),
    );
  });

  test('bytes behind SSLRequest are refused', async () => {
    const client = await RawClient.open((await start(offering('allow'))).port);
    client.send(sslRequest, LOGIN);
    expect(errorsOf(await client.readToEnd())).toMatchObject([
      { C: '08P01', M: 'received unencrypted data after SSL request' },
    ]);
  });

  test('a handshake that is garbled, abandoned or stalled ends its connection', async () => {
    const { port, logged } = await start({ ...offering('require'), client_login_timeout: 1 });
    const acts = [(socket: Socket) => socket.write(LOGIN), (socket: Socket) => socket.end(), () => {}];
    await Promise.all(
      acts.map(async (act) => {
        const client = await RawClient.open(port);
        client.send(sslRequest);
        expect(await client.readByte()).toBe('S');
        act(client.socket);
        await until(() => client.closed);
      }),
    );
    await until(() => logged.some((line) => line.includes('client_login_timeout')));
    expect(logged.filter((line) => line.includes('TLS handshake failed'))).toHaveLength(1);
  });

  test('direct TLS needs ALPN, and a request for TLS inside it is declined', async () => {
    const { port } = await start(offering('require'));
    expect(await allOf(direct(port, []).end(LOGIN))).toContain('needs the ALPN protocol');
    expect(await allOf(direct(port).end(Buffer.concat([sslRequest, LOGIN, terminate])))).toMatch(/^NR/);
    expect(await allOf(direct(port).end(Buffer.concat([sslRequest, sslRequest])))).toMatch(
      /^NE.*unsupported frontend protocol 1234.5679/s,
    );
    await expect(allOf(direct(port, ['h2']))).rejects.toThrow();
  });

  test.each([
    ['TLS', sslRequest],
    ['GSSAPI', gssEncRequest],
  ])(
    'a request for %s inside TLS that was requested is refused as the server refuses it',
    async (_, request) => {
      const answerOf = async (port: number) => {
        const socket = connectPlain(port, '127.0.0.1');
        socket.write(sslRequest);
        await once(socket, 'data');
        const secure = connect({ socket, rejectUnauthorized: false });
        secure.write(request);
        return /^E.*(SFATAL\0.*: server supports)/s.exec(await allOf(secure))?.[1];
      };
      const expected = await answerOf(postgres.port);
      expect(expected).toContain('0A000');
      expect(await answerOf((await start(offering('require'))).port)).toBe(expected);
    },
  );

  test('libpq with direct TLS and protocol 3.2', async ({ skip }) => {
    const { port } = await start(offering('require'));
    const conninfo = 'sslmode=require sslnegotiation=direct min_protocol_version=3.2';
    const answer = await psql(port, conninfo);
    skip(answer.includes('invalid connection option'), 'needs libpq 18');
    expect(answer).toBe('1');
  });

  test('a long cancel key works over TLS on both sides', async () => {
    const pooler = await start({ ...offering('allow'), server_tls_sslmode: 'require' });
    const client = await RawClient.open(pooler.port);
    client.send(startup({ user: 'postgres' }, 0x3_0002));
    expect((await client.readGreeting())[0]?.type).toBe('R');
    expect(client.key).toHaveLength(36);
    client.send(query('SELECT pg_sleep(600)'));
    const sleeping = `SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'`;
    await until(async () => (await psql(postgres.port, '', sleeping)) === '1');
    direct(pooler.port)
      .on('error', () => {})
      .write(cancelRequest(client.key));
    expect(errorsOf(await client.read())).toMatchObject([{ C: '57014' }]);
  });

  test('a client that does not read holds the server back, and may close its side first', async () => {
    const { port } = await start({ ...offering('require'), server_tls_sslmode: 'require' });
    const sql = `SELECT repeat('~', 1000000) FROM generate_series(1, 40) /* ${'x'.repeat(500_000)} */`;
    const socket = direct(port).end(Buffer.concat([LOGIN, query(sql), terminate]));
    const held = `SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite'`;
    await until(async () => (await psql(postgres.port, '', held)) === '1');
    const heard = await allOf(socket);
    expect(heard.length).toBeGreaterThan(40_000_000);
    expect(heard.slice(-16)).toBe('SELECT 40\0Z\0\0\0\x05I');
  });

  test.each([1, 2])(
    'a reload brings a new certificate and drops no one, with %i workers',
    async (workers) => {
      const pooler = await start({ ...offering('require'), workers });
      const trusting = ({ cert }) =>
        psql(pooler.port, `host=localhost sslmode=verify-full sslrootcert=${cert}`);
      const old = direct(pooler.port);
      old.write(LOGIN);
      await once(old, 'readable');
      expect(await trusting(ca)).toBe('1');
      await pooler.reload({ settings: { ...offering('require', renewed), workers } });
      expect(await trusting(ca)).toContain('certificate verify failed');
      expect(await trusting(otherCa)).toBe('1');
      expect(await allOf(old.end(query(`SELECT 'still' || ' here'`)))).toContain('still here');
    },
  );
});

describe('servers', () => {
  const secrets = { postgres: '', holder: '', only_tls: 'secret', never_tls: '' };
  const REFUSED = expect.stringContaining('pg_hba.conf');

  test.each([
    ['disable', 'f', REFUSED, 'f'],
    ['allow', 'f', 't', 'f'],
    ['prefer', 't', 't', 'f'],
    ['require', 't', 't', REFUSED],
    ['verify-ca', 't', 't', REFUSED],
  ])('server_tls_sslmode = %s', async (mode, ...expected) => {
    const { port } = await start({ server_tls_sslmode: mode, server_tls_ca_file: ca.cert }, { secrets });
    const users = ['postgres', 'only_tls', 'never_tls'];
    expect(await Promise.all(users.map((user) => psql(port, `user=${user}`, ENCRYPTED)))).toEqual(expected);
  });

  test.each([
    ['verify-full', 'localhost', 'ca', /^t$/],
    ['verify-full', '127.0.0.1', 'ca', /TLS handshake failed: .*127.0.0.1 is not in the cert/],
    ['verify-ca', 'localhost', 'other-ca', /TLS handshake failed: .*certificate/],
    ['require', 'localhost', 'other-ca', /^t$/],
  ])('%s to %s, trusting %s, with a certificate of our own', async (mode, serverHost, root, expected) => {
    const settings = {
      server_tls_sslmode: mode,
      server_tls_ca_file: path(`${root}.crt`),
      server_tls_key_file: holder.key,
      server_tls_cert_file: holder.cert,
    };
    const { port } = await start(settings, { serverHost, secrets });
    expect(await psql(port, 'user=holder', ENCRYPTED)).toMatch(expected);
  });

  test.each([
    ['127.0.0.1', 'DNS:localhost', true],
    ['other', 'DNS:127.0.0.1', true],
    ['127.0.0.1', 'IP:127.0.0.2', false],
    ['127.0.0.2', 'DNS:localhost', false],
  ])('the certificate of %s with %s is that of 127.0.0.1, as for libpq: %s', (name, names, fits) => {
    const { cert } = certify(name, { ca: 'ca', names });
    const certificate = new X509Certificate(readFileSync(cert)).toLegacyObject();
    expect(checkHostName('127.0.0.1', certificate) === undefined).toBe(fits);
  });

  const damaged = '-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n';
  writeFileSync(path('damaged.crt'), readFileSync(ca.cert, 'utf8') + damaged);

  test.each([
    ['--use-openssl-ca', { SSL_CERT_FILE: ca.cert }, /^t$/],
    ['--use-bundled-ca', { SSL_CERT_FILE: ca.cert }, /TLS handshake failed: .*certificate/],
    ['--use-bundled-ca', { NODE_EXTRA_CA_CERTS: path('damaged.crt') }, /^t$/],
  ])(
    'without a file of authorities, workers trust as Node does with %s and %o',
    async (flag, env, expected) => {
      const directory = createSandbox();
      const database = `postgres = host=localhost port=${postgres.port}`;
      writeIni(directory, { workers: 2, server_tls_sslmode: 'verify-full' }, undefined, database);
      for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
      const { output } = startProgram([PROGRAM, 'pooler.ini'], directory, flag);
      vi.unstubAllEnvs();
      expect(await psql(await portIn(() => output.stderr), '', ENCRYPTED)).toMatch(expected);
    },
  );

  test('a Unix socket is never encrypted', async () => {
    const { port } = await start(
      { server_tls_sslmode: 'require' },
      { serverHost: postgres.cluster.socketDir },
    );
    expect(await psql(port, '', ENCRYPTED)).toBe('f');
  });

  test.each([
    ['require', 'N', 'it does not support TLS'],
    ['require', 'S', 'TLS handshake failed'],
    ['require', '', 'it closed the connection'],
    ['prefer', 'Sextra', 'unencrypted data before the TLS handshake'],
    ['prefer', 'Eforged', 'answered the request for TLS with an error'],
    ['prefer', 'S', 'in the clear'],
  ])('%s, to a server that answers "%s" and hangs up', async (mode, answer, expected) => {
    const fields = 'SFATAL\0C28P01\0Min the clear\0\0';
    const error = `E\0\0\0${String.fromCharCode(4 + fields.length)}${fields}`;
    const fake = createServer((socket) =>
      socket
        .on('error', () => {})
        .once('data', (first) => socket.end(first.equals(sslRequest) ? answer : error)),
    );
    await once(fake.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void fake.close());
    const databases = { postgres: `port=${(fake.address() as AddressInfo).port}` };
    const { port } = await start({ server_tls_sslmode: mode }, { databases });
    expect(errorsOf((await RawClient.attempt(port)).greeting)[0]?.M).toContain(expected);
  });
});

describe.each([1, 2])('listeners, with %i workers', (workers) => {
  test('the socket has its mode and group, and nothing is left beside it', async () => {
    const { gid = process.getgid?.() ?? 0 } = serverAccount();
    const { port, socketDir } = await start({ workers, unix_socket_mode: '0660', unix_socket_group: gid });
    const stats = statSync(`${socketDir}/.s.PGSQL.${port}`);
    expect([stats.mode & 0o777, stats.gid]).toEqual([0o660, gid]);
    expect(readdirSync(socketDir).filter((name) => name.startsWith('.'))).toEqual([`.s.PGSQL.${port}`]);
    expect(await psql(port, `host=${socketDir}`)).toBe('1');
  });

  test('an unknown group is named', async () => {
    await expect(start({ workers, unix_socket_group: 'no-such' })).rejects.toThrow(
      'unix_socket_group no-such',
    );
  });

  test.runIf(FULL_SOCKETS)('abstract sockets, both ways', async () => {
    const { port } = await start({ workers, unix_socket_dir: ABSTRACT });
    expect(await psql(port, `host=${ABSTRACT}`)).toBe('1');
    const front = await start({}, { serverHost: ABSTRACT, databases: { postgres: `port=${port}` } });
    expect(await psql(front.port, '')).toBe('1');
  });

  test.runIf(FULL_SOCKETS)('so_reuseport lets two poolers have one port', async () => {
    const { port } = await start({ workers, so_reuseport: 1 });
    await expect(start({ listen_port: port })).rejects.toThrow('EADDRINUSE');
    await start({ workers, so_reuseport: 1, listen_port: port });
    expect(await psql(port, '')).toBe('1');
  });
});

test.skipIf(FULL_SOCKETS)('abstract sockets are refused where Node would misname them', async () => {
  await expect(start({ unix_socket_dir: ABSTRACT })).rejects.toThrow('needs Node 22');
});
