import { expect, onTestFinished, test } from 'vitest';
import { query } from '../support/messages.js';
import { startPoolerProcess } from '../support/pooler-process.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';

const postgres = usePostgres('CREATE TABLE ledger (tag text)');

async function login(port: number): Promise<RawClient> {
  const client = await RawClient.login(port);
  onTestFinished(() => client.vanish());
  return client;
}

const entries = async (tag: string) =>
  Number(await postgres.admin.value(`SELECT count(*) FROM ledger WHERE tag = '${tag}'`));

test.each([1, 2])('a drain cuts no transaction, and ends by itself, with workers = %i', async (workers) => {
  const settings = { workers, http_port: 0, drain_on_sigterm: 'on', drain_delay: 1, drain_timeout: 60 };
  const pooler = await startPoolerProcess(settings, postgres.port);
  const http = `http://127.0.0.1:${/serving HTTP .*port=(\d+)/.exec(pooler.output.stderr)?.[1]}`;
  // The first falls due at once, and is then in a transaction.
  const working = await login(pooler.port);
  await working.rows(`BEGIN; INSERT INTO ledger VALUES ('drain ${workers}')`);

  await pooler.signal('SIGTERM', /drain/);
  const late = await login(pooler.port);
  expect((await fetch(`${http}/readyz`)).status).toBe(503);
  expect((await fetch(`${http}/healthz`)).status).toBe(200);
  expect(await late.value('SELECT 1')).toBe('1');
  late.vanish();

  await expect
    .poll(() => RawClient.open(pooler.port).then((client) => client.vanish(), String))
    .toMatch('ECONNREFUSED');
  await working.rows('SELECT pg_sleep(0.3)');
  await working.rows('COMMIT');
  expect(errorsOf(await working.readToEnd())).toMatchObject([{ S: 'FATAL', C: '57P01' }]);
  expect((await pooler.ended).status).toBe(0);
  expect(await entries(`drain ${workers}`)).toBe(1);
});

test('a client that is never quiet gets the error in place of a transaction, and the deadline ends the rest', async () => {
  const pooler = await startPoolerProcess({ drain_delay: 0, drain_timeout: 2 }, postgres.port);
  const [busy, stuck] = [await login(pooler.port), await login(pooler.port)];
  await stuck.rows(`BEGIN; INSERT INTO ledger VALUES ('stuck')`);
  await busy.rows('SELECT 1');
  const admin = await RawClient.login(pooler.port, { database: 'pgbouncer' });
  await admin.rows('SHUTDOWN DRAIN');

  let committed = 0;
  for (;;) {
    busy.send(query('BEGIN'));
    const [error] = errorsOf(await busy.readToReady());
    if (error !== undefined) {
      expect(error).toMatchObject({ C: '57P01', D: 'No transaction was open.' });
      break;
    }
    await busy.rows(`INSERT INTO ledger VALUES ('busy')`);
    await busy.rows('COMMIT');
    committed++;
  }
  expect(await entries('busy')).toBe(committed);
  expect(errorsOf(await stuck.readToEnd())).toMatchObject([{ C: '57P01' }]);
  expect(await pooler.ended).toMatchObject({ status: 0, stderr: expect.stringContaining('drain_timeout') });
  expect(await entries('stuck')).toBe(0);
});
