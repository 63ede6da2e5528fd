import { describe, expect, test } from 'vitest';
import { extended, query, sync } from '../support/messages.js';
import { startTestPooler } from '../support/pooler.js';
import { usePostgres } from '../support/postgres.js';
import { RawClient } from '../support/raw-client.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, second, send } from '../support/steps.js';
import { errorsOf, transcribe } from '../support/transcript.js';

const postgres = usePostgres('CREATE ROLE clerk LOGIN; CREATE ROLE manager');
const scenario = scenarios(postgres);

const SHOW = `SELECT current_setting('lock_timeout'), current_setting('TimeZone'),
  current_setting('application_name'), coalesce(current_setting('shop.region', true), '')`;
const CHANGE = `SET lock_timeout = '1s'; SET TimeZone = 'Asia/Kabul'; SET application_name = 'changed';
  SET shop.region = 'elsewhere'`;
const startup = {
  application_name: 'till',
  timezone: 'Europe/Oslo',
  options: '-c lock_timeout=9s --shop.region=north',
};

describe('start-up parameters', () => {
  scenario('belong to their client alone', [free(SHOW), second(SHOW), SHOW], { startup });

  scenario(
    'of any kind are accepted',
    [
      free('SHOW DateStyle; SHOW search_path; SHOW extra_float_digits; SHOW shop.clerk; SHOW enable_seqscan'),
      'SHOW maintenance_work_mem; SHOW lock_timeout; SELECT chr(233)',
    ],
    {
      startup: {
        DateStyle: 'sql, dmy',
        client_encoding: 'latin1',
        extra_float_digits: '2',
        search_path: `"It's", public`,
        lock_timeout: '2s',
        options: String.raw`-c shop.clerk=Ada\ L\\ --enable-seqscan=off -cmaintenance_work_mem=3MB -c lock_timeout=1s`,
      },
    },
  );

  scenario(
    'that can only be set at start-up apply',
    ['SHOW ignore_system_indexes', second('SHOW ignore_system_indexes'), 'SHOW ignore_system_indexes'],
    { startup: { options: '-c ignore_system_indexes=on' } },
  );

  scenario('in the form of server switches apply', ['SHOW work_mem; SHOW DateStyle', 'SHOW work_mem'], {
    startup: { options: '-S 2048 -e' },
  });

  scenario(
    'with a role make it the one to return to',
    ['RESET ROLE', 'SET ROLE manager', 'RESET ROLE', 'SET ROLE manager', 'DISCARD ALL'].flatMap((sql) => [
      free(sql),
      'SELECT current_user',
    ]),
    { startup: { options: '-c role=clerk' } },
  );

  scenario(
    'with a role are back before the next statement of the same text',
    ['SET ROLE manager', 'RESET ROLE; SELECT current_user', second('SELECT current_user')],
    { startup: { role: 'clerk' } },
  );
});

describe.each(['RESET ALL', 'DISCARD ALL', 'RESET TimeZone', 'SET lock_timeout TO DEFAULT'])(
  '%s',
  (reset) => {
    scenario(
      'returns to the start-up values, alone and in pipelines',
      [
        free(reset),
        SHOW,
        CHANGE,
        free(reset),
        SHOW,
        CHANGE,
        free(send(query(reset), query(SHOW))),
        CHANGE,
        free(send(extended(reset), sync, extended(SHOW), sync)),
        CHANGE,
        free(send(extended(reset), extended(SHOW), sync)),
        SHOW,
      ],
      { startup },
    );
  },
);

describe('RESET in a transaction', () => {
  scenario('holds if it commits', [CHANGE, 'BEGIN', 'RESET ALL', SHOW, free('COMMIT'), SHOW], { startup });

  scenario('is undone by a rollback', [CHANGE, 'BEGIN', 'RESET ALL', SHOW, free('ROLLBACK'), SHOW], {
    startup,
  });

  scenario(
    'is undone with its savepoint, or by an error',
    [
      CHANGE,
      'BEGIN; SAVEPOINT s',
      'RESET TimeZone',
      'ROLLBACK TO s',
      SHOW,
      'COMMIT',
      fails('22012', send(extended('RESET ALL'), extended('SELECT 1 / 0'), sync)),
      SHOW,
    ],
    { startup },
  );

  scenario(
    'can be local, and takes no snapshot',
    [
      CHANGE,
      'BEGIN',
      'SET LOCAL lock_timeout TO DEFAULT',
      'SET TRANSACTION ISOLATION LEVEL SERIALIZABLE',
      SHOW,
      fails('25001', 'DISCARD ALL'),
      free('ROLLBACK'),
      SHOW,
    ],
    { startup },
  );
});

describe('a login is refused as the server would refuse it', () => {
  test.each<[string, Record<string, string>]>([
    ['an unknown setting', { no_such_setting: 'on' }],
    ['a bad value', { lock_timeout: 'soon' }],
    ['a bad value in options', { options: '-c TimeZone=Middle/Earth' }],
    ['an unknown encoding', { client_encoding: 'morse' }],
    ['a setting fixed at server start', { shared_buffers: '100' }],
    ['malformed options', { options: '-c lock_timeout' }],
    ['a missing role', { role: 'nobody' }],
    [`a superuser's setting`, { user: 'clerk', track_functions: 'all' }],
  ])('for %s', async (_, parameters) => {
    const pooler = await startTestPooler(postgres, { secrets: { postgres: '', clerk: '' } });
    const bystander = await pooler.login();
    const direct = await RawClient.attempt(postgres.port, parameters);
    const pooled = await RawClient.attempt(pooler.port, parameters);
    expect(errorsOf(direct.greeting)).toMatchObject([{ S: 'FATAL' }]);
    expect(transcribe(pooled.greeting)).toEqual(transcribe(direct.greeting));
    expect(await bystander.value('SHOW lock_timeout')).toBe('0');
  });
});
