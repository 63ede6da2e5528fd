import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import { proxyHeaderSize, readProxyHeader } from '../../src/daemon/login/proxy-header.js';
import { useCertificates } from '../support/certificates.js';
import { openConsole, show } from '../support/console.js';
import { startHaproxy } from '../support/haproxy.js';
import { cancelRequest, int16, query, startup } from '../support/messages.js';
import { needProgram } from '../support/outside-programs.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { psql } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';

const postgres = usePostgres();
const certificates = useCertificates();
const own = certificates.certify('pooler');

const text = (rest: string) => Buffer.from(`PROXY ${rest}\r\n`);
const binary = (kind: string, body: string) => {
  const bytes = Buffer.from(body.replaceAll(' ', ''), 'hex');
  return Buffer.concat([Buffer.from(`0d0a0d0a000d0a515549540a${kind}`, 'hex'), int16(bytes.length), bytes]);
};
const ends = (from: string, to: string) => ({
  remote: { host: from, port: 258 },
  local: { host: to, port: 5432 },
});
const IPV4 = 'c0000207 c0000201 0102 1538';
const IPV6 = `20010db8${'0'.repeat(23)}7 20010db8${'0'.repeat(23)}1 0102 1538`;
const FROM_AFAR = text('TCP4 192.0.2.7 192.0.2.1 258 5432');
const STARTUP = startup({ user: 'postgres', database: 'postgres' });

function withRules(...rules: string[]) {
  writeFileSync(certificates.path('hba.conf'), rules.map((rule) => `${rule}\n`).join(''));
  return { auth_type: 'hba', auth_hba_file: certificates.path('hba.conf') };
}

async function send(port: number, ...bytes: Buffer[]): Promise<RawClient> {
  const client = await RawClient.open(port);
  client.send(...bytes);
  await client.readGreeting();
  return client;
}

const refusal = async (port: number, ...bytes: Buffer[]) =>
  errorsOf((await send(port, ...bytes)).greeting)[0]?.M;

test.each([
  [FROM_AFAR, ends('192.0.2.7', '192.0.2.1')],
  [text('TCP6 2001:db8::7 2001:db8::1 258 5432'), ends('2001:db8::7', '2001:db8::1')],
  [text('UNKNOWN'), undefined],
  [text('UNKNOWN a b 1 2'), undefined],
  [binary('2111', IPV4), ends('192.0.2.7', '192.0.2.1')],
  [binary('2121', `${IPV6} 04 0002 0000`), ends('2001:db8::7', '2001:db8::1')],
  [binary('2000', ''), undefined],
  [binary('2011', IPV4), undefined],
  [binary('2100', ''), undefined],
])('header %# is read however it is cut', (header, expected) => {
  for (let length = 1; length < header.length; length++)
    expect([undefined, header.length]).toContain(proxyHeaderSize(header.subarray(0, length)));
  expect(proxyHeaderSize(Buffer.concat([header, STARTUP]))).toBe(header.length);
  expect(readProxyHeader(header)).toEqual(expected);
});

test.each([
  Buffer.from('POST / HTTP/1.1\r\n'),
  Buffer.from('PROXY TCP4 192.0.2.7 192.0.2.1 258 5432\n'),
  text('TCP4 2001:db8::7 192.0.2.1 258 5432'),
  text('TCP4 192.0.2.7 192.0.2.1 65536 5432'),
  text('TCP4 192.0.2.7 192.0.2.1 258'),
  text(`UNKNOWN ${'x'.repeat(100)}`),
  binary('1111', IPV4),
  binary('2211', IPV4),
  binary('2112', IPV4),
  binary('2121', IPV4),
  binary('2111', IPV4 + '00'.repeat(4_096)),
])('malformed header %# is refused', (header) => {
  expect(() => readProxyHeader(header.subarray(0, proxyHeaderSize(header)))).toThrow('PROXY header');
});

test('the address reaches HBA rules, the console, the log and application_name', async () => {
  const settings = {
    ...withRules('host all all 192.0.2.0/24 trust', 'local all all trust'),
    proxy_protocol_networks: '10.0.0.0/8, 127.0.0.1',
    admin_users: 'postgres',
    application_name_add_host: 1,
    log_connections: 1,
  };
  const pooler = await startTestPooler(postgres, { settings });
  const client = await send(pooler.port, binary('2111', IPV4), STARTUP);
  expect(await client.value('SHOW application_name')).toBe('app - 192.0.2.7:258');
  const admin = await RawClient.login(`${pooler.socketDir}/.s.PGSQL.${pooler.port}`, {
    database: 'pgbouncer',
  });
  expect(await show(admin, 'CLIENTS')).toContainEqual(
    expect.objectContaining({ addr: '192.0.2.7', port: '258', local_addr: '192.0.2.1', local_port: '5432' }),
  );
  for (const header of [binary('2121', IPV6), binary('2000', '')])
    expect(await refusal(pooler.port, header, STARTUP)).toBe('no authentication method is found');
  await expect
    .poll(() => pooler.logged.join('\n'))
    .toMatch(/connected.*192\.0\.2\.7:258.*failed.*\[2001:db8::7\]:258/s);

  // A peer sends no header with a cancel request.
  client.send(query('SELECT pg_sleep(100)'));
  await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
  await send(pooler.port, cancelRequest(client.key));
  expect(errorsOf(await client.read())).toMatchObject([{ C: '57014' }]);
});

test('a listed address must send one header, and no other may', async () => {
  const pooler = await startTestPooler(postgres);
  expect(await refusal(pooler.port, FROM_AFAR, STARTUP)).toMatch(/not in proxy_protocol_networks/);
  await pooler.reload({ settings: { proxy_protocol_networks: '127.0.0.2' } });
  expect(await refusal(pooler.port, FROM_AFAR, STARTUP)).toMatch(/not in proxy_protocol_networks/);
  await pooler.reload({ settings: { proxy_protocol_networks: '127.0.0.0/8' } });
  expect(await refusal(pooler.port, STARTUP)).toMatch(/must send a PROXY header/);
  expect(await refusal(pooler.port, FROM_AFAR, FROM_AFAR, STARTUP)).toMatch(/invalid length/);
  expect(() => parseConfig('[pgtether]\nproxy_protocol_networks = ::1, lb.example')).toThrow(
    'entry 2 is not',
  );
});

test.for(['send-proxy', 'send-proxy-v2 proxy-v2-options crc32c'])(
  'behind haproxy with %s, logins, TLS and cancel requests work',
  async (option, { skip }) => {
    const haproxy = needProgram('haproxy', skip);
    const settings = {
      ...withRules('host all all 127.0.0.1/32 trust'),
      proxy_protocol_networks: '127.0.0.2',
      admin_users: 'postgres',
      client_tls_sslmode: 'allow',
      client_tls_key_file: own.key,
      client_tls_cert_file: own.cert,
    };
    const pooler = await startTestPooler(postgres, { settings });
    const port = await startHaproxy(haproxy, [pooler.port], `source 127.0.0.2 check ${option}`);
    const client = await RawClient.login(port);
    expect(await show(await openConsole(pooler), 'CLIENTS')).toContainEqual(
      expect.objectContaining({
        addr: '127.0.0.1',
        port: String(client.socket.localPort),
        local_port: String(port),
      }),
    );
    client.send(query('SELECT pg_sleep(100)'));
    await postgres.untilBackends(1, `wait_event = 'PgSleep'`);
    await client.cancel();
    expect(errorsOf(await client.read())).toMatchObject([{ C: '57014' }]);
    const encrypted = await psql(postgres, { port }, '\\c "dbname=postgres sslmode=require"\nSELECT 1');
    expect(encrypted).toEqual({ ok: true, stdout: '1\n', stderr: '' });
    expect(pooler.logged.join()).not.toContain('login failed');
  },
);
