/** Which passwords go with a restart, and where they must not. */

import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { expect, onTestFinished, test, vi } from 'vitest';
import { query } from '../support/messages.js';
import { portIn, startProgram } from '../support/pooler-process.js';
import { usePostgres } from '../support/postgres.js';
import { createSandbox } from '../support/sandbox.js';
import { errorsOf } from '../support/transcript.js';
import { followProcesses, login, startRestartable, untilEnded } from './restartable.js';

const PASSWORD = 'hunter2';
const postgres = usePostgres(`CREATE ROLE app LOGIN PASSWORD '${PASSWORD}'`, {
  hba: 'host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust',
});

test('a password stays with its server and user, and a database that the file has lost is refused', async () => {
  const pooler = await startRestartable({});
  const line = (name: string, rest: string) =>
    `${name} = host=127.0.0.1 port=${postgres.port} user=app ${rest}\n`;
  const fetching = line('fetched', 'dbname=postgres password_file=token');
  const others = ['kept', 'moved', 'gone'];
  writeFileSync(join(pooler.directory, 'token'), PASSWORD);
  pooler.rewrite(
    {},
    fetching + others.map((name) => line(name, `dbname=postgres password=${PASSWORD}`)).join(''),
  );
  await pooler.admin.rows('RELOAD');
  const [fetched, kept, moved, gone] = await Promise.all(
    ['fetched', ...others].map((database) => login(pooler.port, { database })),
  );
  rmSync(join(pooler.directory, 'token'));
  pooler.rewrite({}, fetching + line('kept', 'dbname=postgres') + line('moved', 'dbname=template1'));
  await pooler.restart();
  await untilEnded(pooler.pids()[0]);

  for (const client of [fetched, kept]) expect(await client.value('SELECT user')).toBe('app');
  expect(errorsOf(await gone.readToEnd())).toMatchObject([{ C: '3D000' }]);
  moved.send(query('SELECT 1'));
  expect(errorsOf(await moved.readToEnd())).toMatchObject([
    { S: 'FATAL', M: expect.stringContaining('password') },
  ]);
});

test.runIf(process.platform === 'linux')(
  'a pooler that was given a URL restarts, and shows its password to no one',
  async () => {
    const directory = createSandbox();
    const url = `postgres://app:${PASSWORD}@127.0.0.1:${postgres.port}/postgres`;
    vi.stubEnv('PGTETHER_UNIX_SOCKET_DIR', directory).stubEnv('PGTETHER_ADMIN_USERS', 'app');
    onTestFinished(() => void vi.unstubAllEnvs());
    const program = startProgram([url, '--port', '0'], directory);
    const pids = followProcesses(program);
    const port = await portIn(() => program.output.stderr);
    const connect = async (database: string) => {
      const client = new pg.Client({ host: '127.0.0.1', port, user: 'app', password: PASSWORD, database });
      await client.on('error', () => {}).connect();
      onTestFinished(() => client.end());
      return client;
    };
    const client = await connect('postgres');
    await client.query(`SET work_mem = '9MB'`);
    await (await connect('pgbouncer')).query('RESTART');
    await untilEnded(pids()[0]);

    expect((await client.query('SHOW work_mem')).rows).toEqual([{ work_mem: '9MB' }]);
    expect((await (await connect('postgres')).query('SELECT user')).rows).toEqual([{ user: 'app' }]);
    const shown = ['cmdline', 'environ'].map((name) => readFileSync(`/proc/${pids()[1]}/${name}`, 'latin1'));
    expect([...shown, program.output.stderr].filter((text) => text.includes(PASSWORD)).length).toBe(0);
  },
);
