import { execFileSync } from 'node:child_process';
import { existsSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { afterAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { sourceFor } from '../../src/auth/password-source.js';
import { changeSetting, listSettings } from '../../src/config/changes.js';
import { loadConfig, parseConfig } from '../../src/config/load.js';
import { readPassword } from '../../src/daemon/passwords/read-password.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { runProgram } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { startReplicas, untilServing } from '../support/replicas.js';
import { errorsOf } from '../support/transcript.js';
import { until } from '../support/until.js';

const HBA = `host all,replication app,finder 127.0.0.1/32 scram-sha-256
             host all,replication all 127.0.0.1/32 trust`;
const postgres = usePostgres('CREATE ROLE app LOGIN REPLICATION; CREATE ROLE finder LOGIN SUPERUSER', {
  hba: HBA,
});

const folder = mkdtempSync(join(tmpdir(), 'pgtether passwords-'));
afterAll(() => rmSync(folder, { recursive: true }));
const path = (name: string) => join(folder, name);
const RUNS = path('runs');
writeFileSync(path('token'), '#!/bin/sh\ncd "$(dirname "$0")"\necho "$@" >>runs\ncat "$1" >&2\ncat "$1"\n', {
  mode: 0o755,
});
const COMMAND = `"${path('token')}" %u %h:%p`;
const runs = () => readFileSync(RUNS, 'utf8').split('\n').slice(0, -1);
beforeEach(() => writeFileSync(RUNS, ''));

let serial = 0;

function publish(user: string, password: string): void {
  writeFileSync(path('next'), `${password}\n`);
  renameSync(path('next'), path(user));
}

/** As a vault does: on the server first. */
async function rotate(user = 'app', lagMs = 0): Promise<void> {
  const password = `hunter2-${++serial}`;
  await postgres.admin.rows(`ALTER ROLE ${user} PASSWORD '${password}'`);
  await delay(lagMs);
  publish(user, password);
}

const APP = { user: 'app' };
const secrets = { app: '' };

test.each([
  ['a command', 1, `password_command='${COMMAND}'`],
  ['a file', 2, `password_file='${path('%u')}'`],
])(
  'passwords from %s are rotated under load with no client error (workers = %i)',
  async (_, workers, source) => {
    await rotate();
    const pooler = await startTestPooler(postgres, {
      secrets,
      databases: { postgres: source },
      settings: {
        workers,
        default_pool_size: 2,
        server_lifetime: 0.2,
        server_login_retry: 15,
        server_password_refresh: 1,
      },
    });
    const target = { port: pooler.port, ...APP };
    const script = 'BEGIN;\nSELECT txid_current();\nCOMMIT;\n';
    const load = (...flags: string[]) =>
      runProgram(postgres, 'pgbench', target, ['-n', '-f-', '-c3', '-R100', '-T5', ...flags], script);
    const outcomes = Promise.all([load(), load('-C')]);
    for (let turn = 0; turn < 2; turn++) await delay(1_500).then(() => rotate('app', 50));
    for (const outcome of await outcomes) expect(outcome).toMatchObject({ ok: true, stderr: '' });
    expect(pooler.logged.join()).not.toMatch(/hunter2|could not/);
  },
);

test('one run serves all workers and every kind of connection, and a refusal brings one more', async () => {
  await rotate();
  const pooler = await startTestPooler(postgres, {
    secrets,
    settings: { workers: 2, server_password_command: COMMAND },
  });
  const clients = await Promise.all([1, 2, 3, 4].map(() => pooler.login(APP)));
  for (const client of clients) await client.rows('BEGIN; SELECT 1');
  for (const client of clients) await client.rows('COMMIT');
  await clients[0].rows('LISTEN news');
  await postgres.untilBackends(1, `usename = 'app' AND query ILIKE '%LISTEN%news%'`);
  expect(runs()).toEqual([`app 127.0.0.1:${postgres.port}`]);

  await rotate();
  const walsender = await pooler.login({ ...APP, replication: 'true' });
  expect(await walsender.rows('IDENTIFY_SYSTEM')).toHaveLength(1);
  expect(runs()).toHaveLength(2);
});

test('a replica is watched and read with the same source, through a rotation', async () => {
  const set = await startReplicas(1, `CREATE ROLE app LOGIN PASSWORD 'first'`, { hba: HBA });
  publish('app', 'first');
  const pooler = await set.startPooler({ secrets, databases: { postgres: `password_command='${COMMAND}'` } });
  const client = await pooler.login(APP);
  await untilServing(pooler, client, set.standbys);
  expect(runs().sort()).toEqual(set.members.map(({ address }) => `app ${address}`).sort());

  await set.primary.admin.rows(`ALTER ROLE app PASSWORD 'second'`);
  await set.catchUp();
  publish('app', 'second');
  await set.standby().terminateBackends();
  await untilServing(pooler, client, set.standbys);
  expect(runs().filter((run) => run.endsWith(set.standby().address))).toHaveLength(2);
});

test('auth_user gets its password from the general source, and a trusting server asks for none', async () => {
  await rotate('finder');
  await rotate('app');
  const settings = { auth_user: 'finder', server_password_command: COMMAND };
  const pooler = await startTestPooler(postgres, { settings });
  await pooler.login();
  expect(runs()).toEqual([]);
  expect(await (await pooler.login(APP)).value('SELECT current_user')).toBe('app');
  expect(runs().map((run) => run.split(' ')[0])).toEqual(['finder', 'app']);
});

test('a password is renewed with no login, and the last one serves while its source fails', async () => {
  await rotate();
  const databases = { postgres: `password_command='${COMMAND}' server_password_refresh=0.1` };
  const pooler = await startTestPooler(postgres, { secrets, databases });
  const client = await pooler.login(APP);
  rmSync(path('app'));
  await until(() => /could not fetch.*exited with status 1/.test(pooler.logged.join()));
  await pooler.controls.reconnect();
  expect(await client.value('SELECT txid_current() > 0')).toBe('t');
  await rotate();
  await until(() => pooler.logged.join().includes('can be fetched again'));
});

test('without a password that works a client gets an error, and gets in once there is one', async () => {
  rmSync(path('app'), { force: true });
  const settings = { server_password_file: path('app'), server_login_retry: 600 };
  const pooler = await startTestPooler(postgres, { secrets, settings });
  const refusal = async () => {
    const client = await RawClient.attempt(pooler.port, APP);
    client.vanish();
    return errorsOf(client.greeting)[0]?.M ?? '';
  };
  expect(await refusal()).toMatch(/the password file for user "app" has failed/);
  expect(pooler.logged.join()).toMatch(/could not fetch.*ENOENT/);
  publish('app', 'wrong');
  await until(async () => /password authentication failed/.test(await refusal()));
  await rotate();
  await until(async () => (await refusal()) === '');
});

describe('reading a source', () => {
  const { signal } = new AbortController();
  const run = (words: string[], limitMs?: number) =>
    readPassword({ kind: 'command', words, refreshMs: 0 }, signal, limitMs);
  const read = (name: string) => readPassword({ kind: 'file', words: [name], refreshMs: 0 }, signal);

  test.each([
    Buffer.from('é b '),
    Buffer.from('\ufeffé b \r\n\r\n'),
    Buffer.from('\ufeffé b \r\n', 'utf16le'),
  ])('takes a file however it was saved', async (bytes) => {
    writeFileSync(path('saved'), bytes);
    expect(await read(path('saved'))).toBe('é b ');
  });

  test.each([
    ['echo hunter2; exit 3', 'it exited with status 3'],
    ['echo hunter2; kill $$', 'it was ended by SIGTERM'],
    ['echo hunter2 >&2', 'it gave nothing'],
    ['echo hunter2; echo more', 'it gave more than one line'],
    [`printf 'hunter2\\377'`, 'it gave what is not UTF-8 text'],
    ['yes hunter2', 'it gave over 65000 bytes'],
  ])('%s is a fault', async (script, message) => {
    await expect(run(['sh', '-c', script])).rejects.toEqual(new Error(message));
  });

  test('needs no shell, and waits for no pipe', async () => {
    expect(await run(['echo', '$HOME; `id`'])).toBe('$HOME; `id`');
    await expect(run([path('absent'), 'hunter2'])).rejects.toEqual(
      new Error(`spawn ${path('absent')} ENOENT`),
    );
    execFileSync('mkfifo', [path('pipe')]);
    await expect(read(path('pipe'))).rejects.toThrow('it gave nothing');
  });

  test('ends a command that is late, and what it has started', async () => {
    await expect(run(['sh', '-c', 'sleep 60 & echo $! >"$0"; wait', path('pid')], 500)).rejects.toThrow(
      'took over 0.5 s',
    );
    const status = `/proc/${readFileSync(path('pid'), 'utf8').trim()}/stat`;
    await until(() => !existsSync(status) || / Z /.test(readFileSync(status, 'utf8')));
  });

  test.each(['--flag', '../other', 'a b', '$(id)'])(
    'does not put the name %s in place of a placeholder',
    (user) => {
      expect(() => sourceFor({ kind: 'file', words: ['/run/%u'], refreshMs: 0 }, 'db', 5432, user)).toThrow(
        'cannot stand for',
      );
    },
  );
});

describe('the settings', () => {
  test.each([
    [`password_command='vault read | jq .token'`, 'runs without a shell'],
    [`password_command='vault "read'`, 'quote that is not closed'],
    ['password_file=/run/%d', 'may hold %h, %p and %u'],
    ['password=a password_file=/run/b', 'may have only one of'],
  ])('refuse %s', (pairs, cause) => {
    expect(() => parseConfig(`[databases]\nshop = ${pairs}`)).toThrow(cause);
  });

  test('do not lend the password to clients of a URL who prove nothing', () => {
    const variables = { PGTETHER_SERVER_PASSWORD_FILE: '/run/token' };
    const load = (url: string) => () => loadConfig({ url, variables, flags: [] });
    expect(load('postgres://app@db/shop')).toThrow('put a password for clients in the URL');
    expect(load('postgres://app:theirs@db/shop')().config.serverPasswordFile).toBe('/run/token');
  });

  test('are beyond the reach of the console', () => {
    const { config } = parseConfig(`[pgtether]\nserver_password_command = vault -token=hunter2 'a|b' c" d"`);
    expect(config.serverPasswordCommand).toEqual(['vault', '-token=hunter2', 'a|b', 'c d']);
    expect(JSON.stringify(listSettings(config))).not.toContain('hunter2');
    for (const key of ['server_password_command', 'server_password_file'])
      expect(() => changeSetting(config, key, 'other')).toThrow('only by a reload');
  });
});

test("a command has the pooler's environment, less the variables that configure the pooler", async () => {
  for (const name of ['DATABASE_URL', 'DATABASE_PASSWORD', 'PGTETHER_AUTH_LDAP_OPTIONS', 'VAULT_TOKEN'])
    vi.stubEnv(name, name);
  onTestFinished(() => void vi.unstubAllEnvs());
  const words = ['sh', '-c', 'echo $DATABASE_URL$DATABASE_PASSWORD$PGTETHER_AUTH_LDAP_OPTIONS$VAULT_TOKEN'];
  expect(await readPassword({ kind: 'command', words, refreshMs: 0 }, new AbortController().signal)).toBe(
    'VAULT_TOKEN',
  );
});
