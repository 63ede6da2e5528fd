/** Logins by the system account at the other end of the Unix socket. */

import { chmodSync, writeFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { serverAccount } from '../../src/cli/postgres/account.js';
import { query } from '../support/messages.js';
import { startTestPooler, type TestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { createSandbox } from '../support/sandbox.js';
import { errorsOf } from '../support/transcript.js';
import { NATIVE } from './ends.js';

const ME = userInfo().username;
const postgres = usePostgres();
const secrets = { [ME]: 'secret', ann: 'secret', bob: 'secret' };
const databases = { postgres: 'user=postgres' };

const start = (settings: Record<string, string | number>) =>
  startTestPooler(postgres, { settings, secrets, databases });
const socketOf = ({ socketDir, port }: TestPooler) => `${socketDir}/.s.PGSQL.${port}`;

async function outcome(address: string | number, user: string, database = 'postgres'): Promise<string> {
  const client = await RawClient.attempt(address, { user, database });
  const [error] = errorsOf(client.greeting);
  if (error === undefined && database === 'pgbouncer') client.send(query('RELOAD'));
  const [refusal] = error === undefined && database === 'pgbouncer' ? errorsOf(await client.read()) : [error];
  client.vanish();
  return refusal?.M ?? 'in';
}

function hba(rules: string, maps = '') {
  const directory = createSandbox();
  writeFileSync(join(directory, 'hba'), rules);
  writeFileSync(join(directory, 'ident'), maps);
  return {
    auth_type: 'hba',
    auth_hba_file: join(directory, 'hba'),
    auth_ident_file: join(directory, 'ident'),
  };
}

const failed = (user: string) => `peer authentication failed for user "${user}"`;

describe.runIf(NATIVE)('with the addon', () => {
  test('peer lets in the account of that name, on the socket alone', async () => {
    const pooler = await start({ auth_type: 'peer' });
    expect(await outcome(socketOf(pooler), ME)).toBe('in');
    expect(await outcome(socketOf(pooler), 'ann')).toBe(failed('ann'));
    expect(await outcome(pooler.port, ME)).toBe(failed(ME));
  });

  test('a map says which known users an account may be', async () => {
    const pooler = await start(hba('local all all peer map=m', `m ${ME} ann\nm ${ME} unknown\nm other bob`));
    const outcomes = ['ann', 'bob', 'unknown', ME].map((user) => outcome(socketOf(pooler), user));
    expect(await Promise.all(outcomes)).toEqual(['in', failed('bob'), failed('unknown'), failed(ME)]);
  });

  test.each([1, 2])(
    'our own account is the admin pgbouncer, on the socket alone, with %i workers',
    async (workers) => {
      const pooler = await start({ ...hba('local all all reject\nhost all all all reject'), workers });
      expect(await outcome(socketOf(pooler), 'pgbouncer', 'pgbouncer')).toBe('in');
      expect(await outcome(socketOf(pooler), 'pgbouncer')).toBe('login rejected');
      expect(await outcome(socketOf(pooler), ME, 'pgbouncer')).toBe('login rejected');
      expect(await outcome(pooler.port, 'pgbouncer', 'pgbouncer')).toBe('login rejected');
    },
  );

  test('the name pgbouncer alone gives no rights', async () => {
    const { port } = await startTestPooler(postgres, { secrets: { pgbouncer: '' } });
    expect(await outcome(port, 'pgbouncer', 'pgbouncer')).toBe('not allowed');
  });

  test.runIf(process.getuid?.() === 0)('another account is neither', async () => {
    const pooler = await start({ auth_type: 'peer' });
    chmodSync(pooler.socketDir, 0o755);
    const { uid } = serverAccount();
    // The kernel takes the effective user at the moment of connecting.
    const as = (user: string, database: string) => {
      process.seteuid?.(uid as number);
      try {
        return outcome(socketOf(pooler), user, database);
      } finally {
        process.seteuid?.(0);
      }
    };
    expect(await as('pgbouncer', 'pgbouncer')).toBe(failed('pgbouncer'));
    expect(await as(ME, 'postgres')).toBe(failed(ME));
  });
});

test.skipIf(NATIVE)('without the addon, no account is known, and the log says what is lacking', async () => {
  const pooler = await start({ ...hba('local all all peer'), tcp_keepcnt: 3 });
  expect(await outcome(socketOf(pooler), ME)).toBe(failed(ME));
  expect(await outcome(socketOf(pooler), 'pgbouncer', 'pgbouncer')).toBe(failed('pgbouncer'));
  expect(pooler.logged.slice(0, 3)).toEqual(
    ["transport: 'node'", 'tcp_keepcnt has no effect', 'peer logins are refused'].map((text) =>
      expect.stringContaining(text),
    ),
  );
});
