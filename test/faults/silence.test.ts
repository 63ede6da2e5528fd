/** query_timeout also covers the waits in which no statement of the client's is running. */

import { expect, onTestFinished, test } from 'vitest';
import { BACKEND } from '../support/backend.js';
import { closePortal, flush, invoke, parse, sync } from '../support/messages.js';
import { type Settings, startPoolerProcess } from '../support/pooler-process.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { errorsOf } from '../support/transcript.js';
import { layCable } from './cable.js';

const postgres = usePostgres();

type Pooler = Awaited<ReturnType<typeof startPoolerProcess>>;

/** Timeouts are set late, so that a busy machine cannot time the set-up out. */
async function reload(pooler: Pooler, settings: Settings): Promise<void> {
  pooler.rewrite(settings);
  await pooler.signal('SIGHUP', /reloaded/);
}

test('a server that falls silent is given up, whatever it has been asked', async () => {
  const cable = await layCable(postgres.port);
  const pooler = await startPoolerProcess({ server_check_query: '' }, cable.port);
  const login = () => RawClient.login(pooler.port);
  const [leaver, patient, mover] = [await login(), await login(), await login()];
  const requests = new Map([
    [await login(), [parse('named', 'SELECT 2'), sync]],
    [await login(), [parse('named', 'SELECT 2'), flush]],
    // More than a server may owe at once, so the Sync is held back.
    [await login(), [Buffer.concat(Array(20_000).fill(closePortal())), sync]],
    // The leaver will have the server that knows this statement, so the Bind waits for it to be parsed again.
    [mover, [invoke('moved', '1'), sync]],
  ]);
  await mover.exchange(parse('moved', 'SELECT $1::int'), sync);
  for (const client of [leaver, patient, ...requests.keys()]) await client.rows('BEGIN; SELECT 1');
  patient.send(parse('answered', 'SELECT 3'), flush);
  await patient.read('1');
  // A server keeps this answer until it is asked for it, which is no silence.
  patient.send(parse('unasked', 'SELECT 4'));
  await reload(pooler, { query_timeout: 0.2, server_connect_timeout: 0.2 });

  cable.cut();
  leaver.vanish();
  for (const [client, messages] of requests) client.send(...messages);
  for (const client of requests.keys())
    expect(errorsOf(await client.readToEnd())).toMatchObject([{ S: 'FATAL', M: 'query timeout' }]);
  await expect.poll(() => pooler.output.stderr).toContain('it has stopped answering');

  await reload(pooler, {});
  cable.mend();
  expect(errorsOf(await patient.exchange(sync))).toEqual([]);
});

test('a server that stops reading in the middle of a Parse is given up', async () => {
  const pooler = await startPoolerProcess({}, postgres.port);
  const client = await RawClient.login(pooler.port);
  const pid = Number(await client.value(`BEGIN; SELECT ${BACKEND}`));
  await reload(pooler, { query_timeout: 0.2 });

  process.kill(pid, 'SIGSTOP');
  onTestFinished(() => void process.kill(pid, 'SIGCONT'));
  client.send(parse('', `SELECT 1 -- ${'x'.repeat(32 * 1024 * 1024)}`), sync);
  await expect.poll(() => pooler.output.stderr).toContain('query timeout');
});
