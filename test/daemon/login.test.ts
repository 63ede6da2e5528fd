import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { startup } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { psql } from '../support/programs.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';

const PASSWORD = 'sésame; #open';

// Each user is named for what the server demands of it.
const postgres = usePostgres(
  `CREATE ROLE by_trust LOGIN PASSWORD '${PASSWORD}';
   CREATE ROLE by_scram LOGIN PASSWORD '${PASSWORD}';
   SET password_encryption = md5;
   CREATE ROLE by_md5 LOGIN PASSWORD '${PASSWORD}'`,
  {
    hba: `host all by_scram 127.0.0.1/32 scram-sha-256
          host all by_md5 127.0.0.1/32 md5
          host all all 127.0.0.1/32 trust`,
  },
);

const WHO = 'SELECT current_user';
const storedSecret = async (user: string) =>
  String(await postgres.admin.value(`SELECT rolpassword FROM pg_authid WHERE rolname = '${user}'`));

async function challengeOf(port: number, user: string): Promise<number> {
  const client = await RawClient.open(port);
  client.send(startup({ user, database: 'postgres' }));
  const [{ body }] = await client.read('R');
  client.vanish();
  return body.readInt32BE();
}

test('under md5, an unknown user gets the challenge of one who is looked up', async () => {
  const { port } = await startTestPooler(postgres, { settings: { auth_type: 'md5', auth_user: 'postgres' } });
  expect(await challengeOf(port, 'nobody')).toBe(await challengeOf(port, 'by_scram'));
});

describe.each(['trust', 'md5', 'scram-sha-256'])('auth_type = %s', (auth_type) => {
  test('logs in to a server that asks for trust, MD5 or SCRAM', async () => {
    const secrets = { by_trust: PASSWORD, by_md5: PASSWORD, by_scram: PASSWORD };
    const { port } = await startTestPooler(postgres, { settings: { auth_type }, secrets });
    const password = auth_type === 'trust' ? undefined : PASSWORD;
    for (const user of Object.keys(secrets)) {
      expect(await psql(postgres, { port, user, password }, WHO)).toEqual({
        ok: true,
        stdout: `${user}\n`,
        stderr: '',
      });
    }
  });
});

describe.each([
  ['md5', 'by_md5'],
  ['md5', 'by_scram'],
  ['scram-sha-256', 'by_scram'],
])('auth_type = %s with only the stored secret of %s', (auth_type, user) => {
  const start = async () =>
    startTestPooler(postgres, { settings: { auth_type }, secrets: { [user]: await storedSecret(user) } });

  test('passes the proof on to the server', async () => {
    const { port } = await start();
    expect(await psql(postgres, { port, user, password: PASSWORD }, WHO)).toMatchObject({
      stdout: `${user}\n`,
    });
  });

  test('gives an unknown user the same kind of challenge', async () => {
    const { port } = await start();
    expect(await challengeOf(port, 'nobody')).toBe(await challengeOf(port, user));
  });

  test('refuses a wrong password and an unknown user alike, also once the pool is open', async () => {
    const { port } = await start();
    await psql(postgres, { port, user, password: PASSWORD }, WHO);
    for (const target of [
      { port, user, password: 'guess' },
      { port, user: 'by_trust', password: PASSWORD },
    ]) {
      const { ok, stderr } = await psql(postgres, target, WHO);
      expect(ok).toBe(false);
      expect(stderr).toContain(`FATAL:  password authentication failed for user "${target.user}"`);
    }
  });
});

test('trust refuses a user who is not in auth_file', async () => {
  const { port } = await startTestPooler(postgres);
  const { greeting } = await RawClient.attempt(port, { user: 'by_trust' });
  expect(errorsOf(greeting)).toMatchObject([{ S: 'FATAL', C: expect.stringMatching(/^28/) }]);
});

test.each([
  ['a password', 'by_scram', '28P01', 'password authentication failed for user "by_scram"'],
  ['a role', 'nobody', '28000', 'role "nobody" does not exist'],
])(`the server's refusal of %s reaches the client`, async (_, user, C, M) => {
  const { port } = await startTestPooler(postgres, { secrets: { [user]: 'out of date' } });
  expect(errorsOf((await RawClient.attempt(port, { user })).greeting)).toMatchObject([{ S: 'FATAL', C, M }]);
});

test('no start-up parameter changes who logs in where', async () => {
  const { port } = await startTestPooler(postgres, { secrets: { by_trust: '' } });
  const wanted = { user: 'postgres', database: 'template1', replication: 'database' };
  for (const [name, value] of Object.entries(wanted)) {
    for (const extra of [{ options: `-c ${name}=${value}` }, { [name.toUpperCase()]: value }]) {
      // With a role, the other settings go into the server's start-up message too.
      const parameters = { user: 'by_trust', role: 'by_trust', ...extra };
      for (const target of [postgres.port, port]) {
        const { greeting } = await RawClient.attempt(target, parameters);
        expect(errorsOf(greeting)).toMatchObject([{ S: 'FATAL', C: '42704' }]);
      }
    }
  }
});

describe('databases', () => {
  const WHERE = 'SELECT current_database(), current_user';

  test('a line may fix the name, the user and settings', async () => {
    const shop = `dbname=template1 user=by_scram password='${PASSWORD}' timezone=Asia/Kabul`;
    const pooler = await startTestPooler(postgres, { databases: { shop } });
    const client = await pooler.login({ database: 'shop' });
    expect(await client.rows(`${WHERE}; SHOW TimeZone`)).toEqual([['template1', 'by_scram'], ['Asia/Kabul']]);
  });

  test('* serves every name that has no line', async () => {
    const pooler = await startTestPooler(postgres, { databases: { '*': '', shop: 'dbname=postgres' } });
    const reached = [];
    for (const database of ['template1', 'shop', '']) {
      reached.push(await (await pooler.login({ database })).value(WHERE));
    }
    expect(reached).toEqual(['template1', 'postgres', 'postgres']);
  });

  test('* serves no name that a server would cut to that of another line', async () => {
    const name = 'd'.repeat(63);
    const { port } = await startTestPooler(postgres, { databases: { '*': '', [name]: 'user=by_trust' } });
    const { greeting } = await RawClient.attempt(port, { database: `${name}x` });
    expect(errorsOf(greeting)).toMatchObject([{ C: '3D000', M: `no such database: ${name}x` }]);
  });

  test.each([
    ['in the ini file', { postgres: '' }],
    ['on the server', { postgres: '', nowhere: '' }],
    ['on the server, behind *', { '*': '' }],
  ])('one that is missing %s is named in the refusal', async (_, databases) => {
    const pooler = await startTestPooler(postgres, { databases });
    const { greeting } = await RawClient.attempt(pooler.port, { database: 'nowhere' });
    expect(errorsOf(greeting)).toMatchObject([
      { S: 'FATAL', C: '3D000', M: expect.stringContaining('nowhere') },
    ]);
    expect(await (await pooler.login()).value(WHERE)).toBe('postgres');
  });
});

test('Unix sockets work on both sides', async () => {
  const { port, socketDir } = await startTestPooler(postgres, { serverHost: postgres.cluster.socketDir });
  const overSocket = 'SELECT inet_client_addr() IS NULL';
  expect(await psql(postgres, { host: socketDir, port }, overSocket)).toMatchObject({ stdout: 't\n' });
  const client = await RawClient.login(join(socketDir, `.s.PGSQL.${port}`));
  await client.cancel();
  expect(await client.value(overSocket)).toBe('t');
});
