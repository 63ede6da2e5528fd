import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { changeSetting, listSettings, reloadConfig } from '../../src/config/changes.js';
import { defaultConfig } from '../../src/config/general.js';
import { loadConfigFile, parseConfig } from '../../src/config/load.js';
import { configFromUrl } from '../../src/config/url.js';

const folder = mkdtempSync(join(tmpdir(), 'pgtether-changes-'));
afterAll(() => rmSync(folder, { recursive: true }));

function save(name: string, content: string) {
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

const saveIni = (lines: string, secret = 'old') =>
  save('f.ini', `[pgbouncer]\n${lines}\nauth_file = ${save('users', `"u" "${secret}"`)}\n[databases]\nd =`);

test.each(['pgbouncer', 'pgtether'] as const)('what is listed for [%s] reads back the same', (flavour) => {
  const config = defaultConfig(flavour);
  const lines = listSettings(config).map(({ key, value }) => `${key} = ${value}`);
  const again = parseConfig(`[${flavour}]\n${lines.join('\n')}`);
  expect(again.config).toEqual(config);
  expect(again.warnings.filter((warning) => /:\d+:/.test(warning))).toEqual([]);
});

test('a configuration that a program altered lists its real values, and no secret', () => {
  const listed = listSettings({
    ...configFromUrl('postgres://u:hunter2@h/d?sslmode=require'),
    queryTimeoutMs: 1500,
  });
  expect(listed).toEqual(
    expect.arrayContaining([
      { key: 'query_timeout', value: '1.5', default: '0', changeable: true },
      { key: 'server_tls_sslmode', value: 'require', default: 'prefer', changeable: true },
      { key: 'unix_socket_mode', value: '511', default: '511', changeable: false },
      { key: 'tcp_keepalive', value: '1', default: '1', changeable: true },
    ]),
  );
  const ldap = listSettings(
    parseConfig('[pgbouncer]\nauth_ldap_options = ldapurl=ldap://a/o=b ldapbindpasswd=hunter2').config,
  );
  expect(JSON.stringify([listed, ldap])).not.toContain('hunter2');
});

test('a reload takes what can change, undoes SET, and keeps the rest', () => {
  const started = loadConfigFile(saveIni('listen_port = 1\nworkers = 2')).config;
  const altered = changeSetting(started, 'Query_Timeout', '3').config;
  expect([started.queryTimeoutMs, altered.queryTimeoutMs]).toEqual([0, 3000]);

  const file = saveIni('listen_port = 2\nunix_socket_dir = /elsewhere\nmin_pool_size = 4', 'new');
  const { config, warnings } = reloadConfig(altered);
  expect(config).toEqual({ ...started, minPoolSize: 4, secrets: new Map([['u', 'new']]) });
  expect(warnings).toEqual([
    `${file}:2: listen_port cannot change without a restart, and stays 1`,
    `${file}:3: unix_socket_dir cannot change without a restart, and stays /tmp`,
    `${file}: workers cannot change without a restart, and stays 2`,
  ]);
});

test('a reload reads conffile, and needs a file', () => {
  const other = save('other.ini', '[pgbouncer]\nverbose = 2');
  const { config } = changeSetting(loadConfigFile(saveIni('')).config, 'conffile', other);
  expect(reloadConfig(config).config).toMatchObject({ verbose: 2, file: other });
  expect(changeSetting(config, 'conffile', '').config.file).toBe(other);
  expect(() => reloadConfig(defaultConfig())).toThrow('not started from a file');
});

test('SET reads only the file that it names', () => {
  const started = loadConfigFile(saveIni('')).config;
  const users = save('users', '"u" "new"');
  const { config } = changeSetting(started, 'auth_type', 'plain');
  expect(config.secrets.get('u')).toBe('old');
  expect(config.serverTls).toBe(started.serverTls);
  expect(changeSetting(config, 'auth_file', users).config.secrets.get('u')).toBe('new');
});

test.each([
  ['listen_port', '1', 'SET: listen_port cannot change without a restart'],
  ['pool_mod', 'session', 'did you mean pool_mode?'],
  ['pool_mode', 'none', 'must be one of'],
  ['auth_type', 'any', 'needs user= on "d"'],
  ['auth_type', 'hba', 'needs auth_hba_file'],
  ['auth_type', 'cert', 'verify-ca or verify-full'],
  ['auth_file', join(folder, 'missing'), 'no such file'],
  ['server_reset_query', 'a\0b', 'NUL'],
])('SET %s = %j is refused', (key, value, cause) => {
  expect(() => changeSetting(configFromUrl('postgres://u@h/d'), key, value)).toThrow(cause);
});
