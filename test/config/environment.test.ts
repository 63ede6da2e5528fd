import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { changeSetting, listSettings, reloadConfig } from '../../src/config/changes.js';
import { poolerVariables } from '../../src/config/environment.js';
import { defaultConfig } from '../../src/config/general.js';
import { loadConfig } from '../../src/config/load.js';
import { createSandbox } from '../support/sandbox.js';

const DATABASE_URL = 'postgres://app:hunter2@db/shop';
const WITHOUT_PASSWORD = 'postgres://app@db/shop';

function save(content: string | Buffer, path = join(createSandbox(), 'file')) {
  writeFileSync(path, content);
  return path;
}

const load = (environment, source = {}) =>
  loadConfig({ variables: poolerVariables(environment), flags: [], ...source });

test('every general key has a variable', () => {
  const listed = listSettings(defaultConfig());
  const variables = listed.map(({ key, value }) => [`PGTETHER_${key.toUpperCase()}`, value]);
  const { config, warnings } = load({ DATABASE_URL, ...Object.fromEntries(variables) });
  expect(listSettings(config)).toEqual(listed);
  expect(warnings).toEqual([]);
});

test('a variable wins over a URL, and a flag over both', () => {
  const { config } = load(
    {
      DATABASE_URL: `${DATABASE_URL}?sslmode=require`,
      PGTETHER_SERVER_TLS_SSLMODE: 'disable',
      PGTETHER_LISTEN_PORT: '1',
    },
    { flags: [{ key: 'listen_port', value: '2', place: { file: 'command line' } }] },
  );
  expect(config).toMatchObject({ listenPort: 2, serverTls: { mode: 'disable' } });
});

test('a variable wins over a file, after a reload too, and DATABASE_URL is then not read', () => {
  const file = save('[databases]\nd =\n[pgbouncer]\npool_mode = nonsense\nmin_pool_size = 1');
  const { config } = load({ DATABASE_URL: 'nonsense', PGTETHER_POOL_MODE: 'statement' }, { file });
  save('[databases]\nd =\n[pgbouncer]\npool_mode = session\nmin_pool_size = 2', file);
  expect(reloadConfig(config).config).toMatchObject({ poolMode: 'statement', minPoolSize: 2 });
});

test("what Kubernetes says of the pooler's services is no setting", () => {
  const links = ['PGTETHER', 'PGTETHER_HTTP', 'PGTETHER_LISTEN'].flatMap((service) => [
    [`${service}_SERVICE_HOST`, '10.0.0.1'],
    [`${service}_SERVICE_PORT`, '80'],
    [`${service}_SERVICE_PORT_POSTGRES`, '80'],
    [`${service}_PORT`, 'tcp://10.0.0.1:80'],
    [`${service}_PORT_80_TCP`, 'tcp://10.0.0.1:80'],
    [`${service}_PORT_80_TCP_PROTO`, 'tcp'],
    [`${service}_PORT_80_TCP_PORT`, '80'],
    [`${service}_PORT_80_TCP_ADDR`, '10.0.0.1'],
  ]);
  expect(load({ DATABASE_URL, ...Object.fromEntries(links) })).toEqual(load({ DATABASE_URL }));
  expect(load({ DATABASE_URL, PGTETHER_PORT: '5000' }).warnings).toEqual([
    expect.stringContaining('did you mean PGTETHER_LISTEN_PORT?'),
  ]);
});

test('secrets come from files, which a reload reads again', () => {
  const password = save('\ufeff p@ss/%\r\n');
  const { config } = load({
    DATABASE_URL_FILE: save(`${DATABASE_URL}\n`),
    DATABASE_PASSWORD_FILE: password,
    PGTETHER_ADMIN_USERS_FILE: save('app\n'),
  });
  expect(config).toMatchObject({ secrets: new Map([['app', ' p@ss/%']]), adminUsers: ['app'] });
  save('new', password);
  expect(reloadConfig(config).config.secrets.get('app')).toBe('new');
});

test.each([
  ['\n', 'is empty'],
  ['hunter2\nhunter2', 'one line'],
  [Buffer.from('hunter2é', 'latin1'), 'not UTF-8'],
])('a password file of %j is refused', (content, cause) => {
  expect(() => load({ DATABASE_URL, DATABASE_PASSWORD_FILE: save(content) })).toThrow(
    new RegExp(`^DATABASE_PASSWORD_FILE: (?!.*hunter2).*${cause}`),
  );
});

test.each([
  [{ DATABASE_URL_FILE: 'x' }, 'DATABASE_URL is set too'],
  [{ DATABASE_PASSWORD_FILE: 'missing' }, 'no such file'],
  [{ DATABASE_URL: 'postgres://app:hunter2@localhost:6432/shop' }, "the pooler's own port"],
  [{ PGTETHER_LISTEN_ADDR: '' }, 'nowhere to listen'],
  [{ PGTETHER_AUTH_TYPE: 'any' }, 'needs an ini file'],
])('%j is refused', (variables, cause) => {
  expect(() => load({ DATABASE_URL, ...variables })).toThrow(cause);
});

test('more users join that of the URL, and none is trusted', () => {
  const PGTETHER_AUTH_FILE = save('"app" "listed"\n"other" "x"');
  expect(Object.fromEntries(load({ DATABASE_URL, PGTETHER_AUTH_FILE }).config.secrets)).toEqual({
    app: 'hunter2',
    other: 'x',
  });
  const { config } = load({ DATABASE_URL: WITHOUT_PASSWORD, PGTETHER_AUTH_FILE });
  expect([config.authType, config.secrets.get('app')]).toEqual(['scram-sha-256', 'listed']);
});

test.each(['*', '0.0.0.0', '::', 'localhost, 192.0.2.1', 'pooler.example'])(
  'a URL is served on %s only with authentication',
  (PGTETHER_LISTEN_ADDR) => {
    const exposed = (variables) => () => load({ DATABASE_URL, PGTETHER_LISTEN_ADDR, ...variables }).config;
    const withRules = (rules) => exposed({ PGTETHER_AUTH_TYPE: 'hba', PGTETHER_AUTH_HBA_FILE: save(rules) });
    expect(exposed({ DATABASE_URL: WITHOUT_PASSWORD })).toThrow('unchecked; put a password');
    expect(exposed({ PGTETHER_AUTH_TYPE: 'trust' })).toThrow('unchecked');
    expect(withRules('host all all 127.0.0.1/1 trust')).toThrow('unchecked');
    expect(withRules('host all all all trust')).toThrow('unchecked');
    expect(withRules('local all all trust\nhost all all ::1/128 trust\nhost all all all md5')).not.toThrow();

    const file = save(DATABASE_URL);
    const running = exposed({ DATABASE_URL: '', DATABASE_URL_FILE: file })();
    expect(() => changeSetting(running, 'auth_type', 'trust')).toThrow('unchecked');
    save(WITHOUT_PASSWORD, file);
    expect(() => reloadConfig(running)).toThrow('unchecked');
  },
);

test.each([
  { DATABASE_URL_FILE: DATABASE_URL },
  { DATABASE_URL: WITHOUT_PASSWORD, DATABASE_PASSWORD_FILE: 'hunter2' },
  { DATABASE_URL, PGTETHER_AUTH_LDAP_OPTIONS_FILE: 'ldapbindpasswd=hunter2' },
  { DATABASE_URL, PGTETHER_CLIENT_TLS_KEY_FILE: '-----BEGIN PRIVATE KEY-----\nhunter2' },
])('a secret that is given in place of its path is not repeated: %j', (environment) => {
  expect(() => load(environment)).toThrow(/^\w+_FILE: (?!.*hunter2)/s);
});

test('an auth_file that was absent at the start may be absent at a reload, unless it has had users', () => {
  const path = join(createSandbox(), 'users');
  const { config } = load({ DATABASE_URL, PGTETHER_AUTH_USER: 'app', PGTETHER_AUTH_FILE: path });
  expect(reloadConfig(config).warnings).toEqual([expect.stringContaining('does not exist')]);
  save('"other" "secret"', path);
  const withUsers = reloadConfig(config).config;
  rmSync(path);
  expect(() => reloadConfig(withUsers)).toThrow('cannot read');
});
