import { mkdtempSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { loadConfigFile, parseConfig } from '../../src/config/load.js';
import { DATABASE_SETTINGS, SETTINGS, USER_SETTINGS } from '../../src/config/settings.js';
import { MAX_FILE_BYTES } from '../../src/config/text-file.js';

const folder = mkdtempSync(join(tmpdir(), 'pgtether-config-'));
afterAll(() => rmSync(folder, { recursive: true }));

function save(name, content) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

const withUsers = (content, more = '') =>
  parseConfig(`[databases]\n*=\n[pgtether]\n${more}\nauth_file = ${save('users.txt', content)}`);

describe('an ini file', () => {
  test('gets the defaults of its section', () => {
    const theirs = { poolMode: 'session', listenAddresses: [], maxClientConn: 100, authType: 'md5' };
    expect(parseConfig('[pgbouncer]').config).toMatchObject(theirs);
    expect(parseConfig('[pgtether]\n[pgbouncer]').config).toMatchObject(theirs);
    expect(parseConfig('[pgtether]').config).toMatchObject({
      poolMode: 'transaction',
      listenAddresses: ['127.0.0.1'],
      maxClientConn: 10000,
    });
  });

  test('gives databases, users and settings', () => {
    const { config } = parseConfig(`
      [databases]
      "a ""b"" = c" = host=::1 port = 5433 password=p;w#d user='o''neil x' timezone=UTC
      __proto__ = dbname=old
      __proto__ = pool_size=2
      * =
      [users]
      constructor = pool_mode=Session
      [PgBouncer]
      listen_addr = 127.0.0.1, ::1
      default_pool_size = many
      Default_Pool_Size = 7
      query_wait_timeout = 0.0001
      server_lifetime = 1.1`);
    expect([...config.databases.keys()]).toEqual(['a "b" = c', '__proto__', '*']);
    expect(config.databases.get('a "b" = c')).toMatchObject({
      host: '::1',
      port: 5433,
      password: 'p;w#d',
      user: "o'neil x",
      parameters: new Map([['TimeZone', 'UTC']]),
    });
    expect(config.databases.get('__proto__')).toMatchObject({ host: '/tmp', dbname: undefined, poolSize: 2 });
    expect(config.users.get('constructor').poolMode).toBe('session');
    expect(config).toMatchObject({
      listenAddresses: ['127.0.0.1', '::1'],
      defaultPoolSize: 7,
      queryWaitTimeoutMs: 1,
      serverLifetimeMs: 1100,
    });
  });

  test('has a warning for each key without effect', () => {
    const { config, warnings } = parseConfig(
      '[pgbouncer]\nadmin_users = a\nserver_tls_sslmode = prefer\nmax_prepared_statements = 0\n' +
        '[databases]\nd = min_pool_size=1\n[peers]\n1 = host=a',
      'f.ini',
    );
    expect(config.maxPreparedStatements).toBe(200);
    expect(warnings.map((warning) => warning.split(' ', 2).join(' '))).toEqual([
      'f.ini:2: admin_users',
      'f.ini:3: server_tls_sslmode',
      'f.ini:4: prepared',
      'f.ini:6: min_pool_size',
      'f.ini:8: [peers]',
      'f.ini: no',
    ]);
  });

  test.each([
    ['pgbouncer', 'pool_mod = session', 'did you mean pool_mode?'],
    ['pgbouncer', 'constructor = 1', 'unknown setting'],
    ['pgbouncer', '[database]', 'did you mean databases?'],
    ['pgbouncer', 'pool_mode = session ; why', 'a comment needs a line of its own'],
    ['pgbouncer', 'listen_addr = * # all', 'a comment needs a line of its own'],
    ['pgbouncer', 'listen_port = 65536', 'from 0 to 65535'],
    ['pgbouncer', 'server_lifetime = 5min', 'seconds'],
    ['pgbouncer', 'auth_type = hba', 'not supported yet'],
    ['pgbouncer', 'client_tls_sslmode = REQUIRE', 'unsafe'],
    ['pgbouncer', 'auth_query = select 1', 'unsafe'],
    ['pgbouncer', 'auth_file = missing.txt', 'no such file'],
    ['pgbouncer', 'postgres://u:hunter2@h/d?a=b', 'expected name = value'],
    ['databases', "d = connect_query='set role x'", 'unsafe'],
    ['databases', 'd = host=a,b', 'list'],
    ['databases', 'd = hots=a', 'hots; did you mean host?'],
    ['databases', 'd = password=a hunter2', 'single quotes'],
    ['databases', 'd = password=a hunter2=b', 'unknown key'],
    ['databases', "d = password='hunter2", 'no closing quote'],
    ['databases', 'd = user= password=hunter2', 'no value'],
    ['databases', 'd = password=‘hunter2’', 'curly'],
    ['databases', 'd = postgres://u:hunter2@h/d', 'in place of a URL'],
    ['databases', 'password=hunter2=', 'unknown key'],
  ])('[%s] %s is refused with its line and no password', (section, line, cause) => {
    const parse = () => parseConfig(`[${section}]\n\n${line}`, 'f.ini');
    expect(parse).toThrow(/^f\.ini:3: (?!.*hunter2)/);
    expect(parse).toThrow(cause);
  });

  test('includes files, within limits', () => {
    const inner = save('inner.ini', 'listen_port = 1\n[databases]');
    const { config } = parseConfig(`[pgtether]\n%include ${inner}\nd =`);
    expect([config.listenPort, ...config.databases.keys()]).toEqual([1, 'd']);
    expect(() => parseConfig(`[users]\n%include ${inner}`)).toThrow(`${inner}:1:`);
    expect(() => loadConfigFile(save('loop.ini', `%include ${folder}/loop.ini`))).toThrow('nests over 10');
    truncateSync(inner, MAX_FILE_BYTES + 1);
    expect(() => loadConfigFile(inner)).toThrow('16 MiB');
  });
});

describe('a file as an editor saves it', () => {
  const clean = '[databases]\ncafé = host=h password=é\n[pgtether]\npool_mode = session\n';
  const utf16 = () => Buffer.from(`\ufeff${clean}`, 'utf16le');

  test.each([
    ['CRLF', clean.replaceAll('\n', '\r\n')],
    ['CR', clean.replaceAll('\n', '\r')],
    ['a byte-order mark', `\ufeff${clean}`],
    ['UTF-16LE', utf16()],
    ['UTF-16BE', utf16().swap16()],
    ['tabs', clean.replaceAll(' ', '\t')],
    ['no-break spaces', clean.replaceAll(' ', '\u00a0')],
    ['no last newline', clean.trimEnd()],
    ['a Latin-1 comment', Buffer.concat([Buffer.from('; é\n', 'latin1'), Buffer.from(clean)])],
  ])('reads the same with %s', (_, content) => {
    expect(loadConfigFile(save('saved.ini', content)).config).toEqual(parseConfig(clean).config);
  });

  test.each(['latin1', 'utf16le'])('names the cause for unmarked %s', (encoding) => {
    expect(() => loadConfigFile(save('saved.ini', Buffer.from(clean, encoding)))).toThrow('as UTF-8');
  });
});

describe('auth_file', () => {
  test('gives secrets by user', () => {
    const { config, warnings } = withUsers('\ufeff; note\r\n"a ""b""" "p ""q" ""\r\n"__proto__"\t"é"');
    expect([...config.secrets]).toEqual([
      ['a "b"', 'p "q'],
      ['__proto__', 'é'],
    ]);
    expect(warnings).toEqual([]);
  });

  test('warns of users who cannot log in', () => {
    const { warnings } = withUsers(`"a" ""\n"b" "md5${'0'.repeat(32)}"`, 'auth_type = scram-sha-256');
    expect(warnings).toEqual([expect.stringContaining(':1: "a"'), expect.stringContaining(':2: "b"')]);
  });

  test.each(['a hunter2', '"a" "hunter2', '"a" "x"hunter2"', '“a” “hunter2”', '"a" "SCRAM-SHA-256$hunter2"'])(
    'refuses %s',
    (line) => expect(() => withUsers(line)).toThrow(/users\.txt:1: (?!.*hunter2)/),
  );
});

test('docs/settings.md lists every key', () => {
  const page = readFileSync(new URL('../../docs/settings.md', import.meta.url), 'utf8');
  const keys = [SETTINGS, DATABASE_SETTINGS, USER_SETTINGS].flatMap(Object.keys);
  expect(keys.filter((key) => !page.includes(`\`${key}\``))).toEqual([]);
});
