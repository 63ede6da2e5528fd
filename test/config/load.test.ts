import { mkdtempSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { checkConfigFile, loadConfigFile, parseConfig } from '../../src/config/load.js';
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

  test('of PgBouncer has no use for password= without user=', () => {
    const { config, warnings } = parseConfig(
      '[databases]\na = password=x\nb = user=u password=x\n[pgbouncer]',
    );
    expect([...config.databases.values()].map(({ password }) => password)).toEqual([undefined, 'x']);
    expect(warnings[0]).toContain(':2: password= on "a" has no effect without user=');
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

  test('gives what the lines of [databases], [users] and [peers] say, and nothing for the rest', () => {
    const { config } = parseConfig(`
      [databases]
      d = host='a, @b,/c' load_balance_hosts=disable pool_size=0 min_pool_size=1 reserve_pool=2 \
        max_db_connections=3 max_db_client_connections=4 server_lifetime=5 connect_query='set x = 1' \
        auth_user=u auth_query=q auth_dbname=plain
      plain =
      [users]
      u = reserve_pool_size=1 max_user_connections=2 max_user_client_connections=3 query_timeout=4 \
        idle_transaction_timeout=5 transaction_timeout=6 client_idle_timeout=7
      [peers]
      02 = host=p pool_size=3
      [pgbouncer]
      unix_socket_dir = @pooler`);
    expect(config.databases.get('d')).toMatchObject({
      host: 'a',
      hosts: ['a', '@b', '/c'],
      loadBalanceHosts: 'disable',
      poolSize: 0,
      minPoolSize: 1,
      reservePoolSize: 2,
      maxConnections: 3,
      maxClientConnections: 4,
      serverLifetimeMs: 5000,
      connectQuery: 'set x = 1',
      authUser: 'u',
      authQuery: 'q',
      authDbname: 'plain',
    });
    expect(config.databases.get('plain').host).toBe('@pooler');
    expect(config.databases.get('plain')).not.toHaveProperty('authQuery');
    expect(config.users.get('u')).toEqual({
      reservePoolSize: 1,
      maxConnections: 2,
      maxClientConnections: 3,
      queryTimeoutMs: 4000,
      idleTransactionTimeoutMs: 5000,
      transactionTimeoutMs: 6000,
      clientIdleTimeoutMs: 7000,
    });
    expect([...config.peers]).toEqual([[2, { host: 'p', port: 6432, poolSize: 3 }]]);
    expect(structuredClone(config)).toEqual(config);
  });

  test.each([
    ['unix_socket_mode = 0660', { unixSocketMode: 0o660 }],
    ['unix_socket_mode = 511', { unixSocketMode: 0o777 }],
    ['server_lifetime = 1e+06', { serverLifetimeMs: 1e9 }],
    ['max_client_conn = 1.5e+06', { maxClientConn: 1_500_000 }],
    ['max_client_conn = 0x10', { maxClientConn: 16 }],
    ['max_db_connections = -1', { maxDbConnections: 0 }],
    ['log_stats = 2', { logStats: true }],
    ['server_check_query =', { serverCheckQuery: undefined }],
    ['server_check_query = <empty>', { serverCheckQuery: '' }],
    ['server_reset_query =', { serverResetQuery: '' }],
    ['ignore_startup_parameters = Options,A', { ignoreStartupParameters: ['options', 'a'] }],
    ['admin_users = ann ; not bob', { adminUsers: ['ann'] }],
    ['auth_hba_file = unused\nclient_tls_key_file = unused', { authType: 'md5' }],
  ])('reads %j', (line, expected) => {
    expect(parseConfig(`[pgtether]\n${line}`).config).toMatchObject(expected);
  });

  test('leaves the general setting in force where a line has a negative number', () => {
    const read = (pairs) => parseConfig(`[databases]\nd = ${pairs}\n[users]\nu = ${pairs}`).config;
    expect(read('pool_size=-1 reserve_pool_size=-1 query_wait_timeout=-1')).toEqual(read(''));
  });

  test('has a warning for each key that does not do what it seems to', () => {
    const { config, warnings } = parseConfig(
      `[pgbouncer]
      syslog = 1
      tcp_keepcnt = 0
      autodb_idle_timeout = 3600.0
      max_prepared_statements = 0
      logfile = log # why
      pidfile = "pid"
      resolv_conf = /etc/other.conf
      server_reset_query = RESET ALL ; UNLISTEN *
      auth_user = u
      auth_dbname = e
      [databases]
      d =
      [peers]
      1 = host=a`,
      'f.ini',
    );
    expect(config.maxPreparedStatements).toBe(200);
    expect(warnings).toEqual([
      'f.ini:2: syslog has no effect in pgtether',
      'f.ini:5: prepared statements are always tracked; max_prepared_statements is 200, not 0',
      'f.ini:6: logfile seems to end in a comment, which needs a line of its own',
      'f.ini:7: the quotes are read as part of pidfile',
      'f.ini:8: resolv_conf has no effect in pgtether',
      'f.ini: auth_dbname names "e", which [databases] does not list',
      'f.ini: [peers] has no effect until peer_id is set',
    ]);
  });

  test('needs user= on each database under auth_type any', () => {
    const text = '[databases]\na = user=u\nb =\n[pgbouncer]\nauth_type = any';
    expect(() => parseConfig(text, 'f.ini')).toThrow('f.ini:3: auth_type = any needs user= on "b"');
  });

  test('is checked past its first fault', () => {
    const users = save('faulty.txt', 'a b\n"c" "d"\n"e');
    const path = save(
      'faulty.ini',
      `[pgbouncer]\nnonsense\npool_mod = 1\nverbose = x\nauth_file = ${users}\n[user]\nu = x\n[databases]\na = hots=1\nb = port=0`,
    );
    const places = checkConfigFile(path).faults.map(({ message }) => message.split(': ')[0]);
    const expected = [...[2, 3, 4, 6, 9, 10].map((line) => `${path}:${line}`), `${users}:1`, `${users}:3`];
    expect(places.sort()).toEqual(expected.sort());
  });

  test.each([
    ['pgbouncer', 'pool_mod = session', 'did you mean pool_mode?'],
    ['pgbouncer', 'constructor = 1', 'unknown setting'],
    ['pgbouncer', '[database]', 'did you mean databases?'],
    ['pgbouncer', 'pool_mode = session ; why', 'a comment needs a line of its own'],
    ['pgbouncer', 'listen_addr = * # all', 'a comment needs a line of its own'],
    ['pgbouncer', 'listen_port = 65536', 'from 0 to 65535'],
    ['pgbouncer', 'max_client_conn = 1.000', 'whole number'],
    ['databases', 'd = password=SCRAM-SHA-256$hunter2', 'damaged'],
    ['pgbouncer', 'server_lifetime = 5min', 'seconds'],
    ['pgbouncer', 'auth_type = hba', 'needs auth_hba_file'],
    ['pgbouncer', 'auth_type = PAM', 'cannot be pam'],
    ['pgbouncer', 'auth_type = ldap', 'needs auth_ldap_options'],
    ['pgbouncer', 'auth_type = cert', 'verify-ca or verify-full'],
    ['pgbouncer', 'auth_dbname = pgbouncer', 'cannot be the console'],
    ['pgbouncer', 'client_tls_sslmode = REQUIRE', 'needs client_tls_key_file'],
    ['pgbouncer', 'unix_socket_mode = 770', 'leading 0'],
    ['pgbouncer', 'unix_socket_mode = 0778', 'octal'],
    ['pgbouncer', 'peer_id = 16384', 'to 16383'],
    ['pgbouncer', 'auth_file = missing.txt', 'no such file'],
    ['pgbouncer', 'postgres://u:hunter2@h/d?a=b', 'expected name = value'],
    ['peers', 'one = host=a', "a peer's name must be a whole number"],
    ['peers', '1 = port=1', 'needs host='],
    ['databases', 'd = host=a,', 'extra comma'],
    ['databases', 'd = host=a,b replicas=c', 'one primary'],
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
    const file = save('saved.ini', content);
    expect(loadConfigFile(file).config).toEqual({ ...parseConfig(clean).config, file });
    expect(parseConfig(`%include ${file}`).config).toEqual(parseConfig(clean).config);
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

  test("may end in psql's count of rows", () => {
    const { config, warnings } = withUsers('"a" "b"\n(1 row)\n\n');
    expect([...config.secrets]).toEqual([['a', 'b']]);
    expect(warnings).toEqual([expect.stringContaining('users.txt:2: the last line is passed over')]);
    expect(() => withUsers('(1 row)\n"a" "b"')).toThrow('users.txt:1:');
  });

  test('may be absent if users are looked up, but may not vanish with its users', () => {
    const ini = save('absent.ini', `[databases]\nd = auth_user=u\n[pgbouncer]\nauth_file = ${folder}/absent`);
    const { config, warnings } = loadConfigFile(ini);
    expect(warnings).toEqual([expect.stringContaining('does not exist, so all users come from auth_query')]);
    const users = save('absent', '"u" "p"');
    const running = loadConfigFile(ini, config).config;
    rmSync(users);
    expect(() => loadConfigFile(ini, running)).toThrow('no such file');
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
