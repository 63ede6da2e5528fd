import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { resolveSettings } from '../../src/client/connection-settings.js';
import { lookUpPassword } from '../../src/client/password-file.js';
import { ConfigError } from '../../src/config/config-error.js';
import { createSandbox } from '../support/sandbox.js';

const resolve = (conninfo, env = {}) =>
  resolveSettings(conninfo, { HOME: '/nonexistent', PGHOST: 'db', ...env });

function file(content) {
  const path = join(createSandbox(), 'file');
  writeFileSync(path, content, { mode: 0o600 });
  return path;
}

test.each([
  ['postgres://a:1,[::1],b:3/shop', ['a 1', '::1 5432', 'b 3']],
  ['postgres://%2Fsockets:7', ['/sockets 7']],
  ['postgres://a:1?host=b&port=2', ['b 2']],
  ['host=a,b port=7', ['a 7', 'b 7']],
  [{ host: 'a', port: 7, user: undefined }, ['a 7']],
  ['shop', ['db 5432']],
])('%j names %j', (conninfo, expected) => {
  expect(resolve(conninfo).endpoints.map(({ host, port }) => `${host} ${port}`)).toEqual(expected);
});

test('any password survives a URL, quotes and backslashes', () => {
  const passwords = fc.string({ unit: 'binary', minLength: 1 }).filter((text) => !text.includes('\0'));
  fc.assert(
    fc.property(passwords, (password) => {
      for (const conninfo of [
        `postgres://app:${encodeURIComponent(password)}@db/shop`,
        `password = '${password.replace(/['\\]/g, '\\$&')}' user=app`,
        `password=${password.replace(/['\\\s]/g, '\\$&')} user=app`,
      ])
        expect(resolve(conninfo)).toMatchObject({ user: 'app', password });
    }),
  );
});

test.each([
  ['sslmod=require', 'did you mean'],
  ['sslmode=yes', 'sslmode must be one of'],
  ['port=70000', 'port must be'],
  ['host=a,b port=1,2,3', '3 ports do not match 2 hosts'],
  ['hostaddr=db', 'numeric address'],
  ['sslrootcert=system sslmode=require', 'needs sslmode=verify-full'],
  ['sslnegotiation=direct', 'needs sslmode=require'],
  ['min_protocol_version=3.2 max_protocol_version=3.0', 'is above'],
  ['gssencmode=require', 'GSSAPI is not supported'],
  ['require_auth=md5', 'not supported'],
  ['client_encoding=LATIN1', 'UTF-8'],
  ["password='hunter2", 'expected key=value'],
  ['password=my hunter2', 'single quotes'],
  ['password=my hunter2=x', 'single quotes'],
  ['user= password=hunter2', 'user has taken in a password'],
  ['host=db;password=hunter2', 'host has taken in a password'],
  ['postgress://app:hunter2@db/shop', 'looks like a URL'],
  ['postgres:/app:hunter2@db/shop', 'looks like a URL'],
  ['host=postgres://app:hunter2@db/shop', 'looks like a URL'],
  ['postgres://app:hunter2/x@db/shop', 'percent-encode'],
  ['postgres://app:hunter2%@db/shop', 'percent-encoded'],
  ['postgres://app:a@b?hunter2&c@db/shop', 'not supported'],
  ['postgres://db?sslpassword=a&hunter2', 'not supported'],
  ['postgres://app:hunter2', 'port must be'],
])('%s is refused', (conninfo, cause) => {
  expect(() => resolve(conninfo)).toThrow(
    expect.toSatisfy(
      (error) =>
        error instanceof ConfigError &&
        error.message.toLowerCase().includes(cause.toLowerCase()) &&
        !inspect(error).includes('hunter2'),
    ),
  );
});

test('a variable that asks for a check that is not made is refused', () => {
  expect(() => resolve('', { PGREQUIREAUTH: 'scram-sha-256' })).toThrow('PGREQUIREAUTH');
});

test.each([
  ['plain', (text) => text],
  ['with CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['with a byte-order mark', (text) => `\ufeff${text}`],
  ['as UTF-16', (text) => Buffer.from(`\ufeff${text}`, 'utf16le')],
])('files are read %s', (_, save) => {
  const passwords = file(save('db:1:shop:app:sé cret\n*:*:*:*:other\n'));
  expect(lookUpPassword(passwords, ['db', '1', 'shop', 'app'])).toEqual({ password: 'sé cret' });
  const PGSERVICEFILE = file(save('[shop]\nuser=zoë\npassword=a#b;c\n'));
  expect(resolve('service=shop', { PGSERVICEFILE })).toMatchObject({ user: 'zoë', password: 'a#b;c' });
});

test('a home that is no directory has no passwords', () => {
  expect(lookUpPassword(join(file(''), '.pgpass'), ['db', '1', 'shop', 'app'])).toEqual({});
});

test.each([
  ['[shop]\npassword hunter2', /:2: expected key=value$/],
  ['[shop]\nhost=db # live', /without quotes or a comment/],
  ['[shop]\nservice=other', /cannot name another/],
  ['[shops]\nuser=app', /"shop" not found/],
])('the service file %j is refused', (content, cause) => {
  const env = { PGSERVICEFILE: file(content), PGSYSCONFDIR: createSandbox() };
  expect(() => resolve('service=shop', env)).toThrow(cause);
});
