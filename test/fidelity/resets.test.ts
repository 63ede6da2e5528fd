import { describe } from 'vitest';
import { extended, query, sync } from '../support/messages.js';
import { usePostgres } from '../support/postgres.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, send } from '../support/steps.js';

const postgres = usePostgres(`
  CREATE ROLE clerk;
  CREATE FUNCTION forget() RETURNS void LANGUAGE plpgsql AS $$ BEGIN RESET shop.region; END $$;
  CREATE FUNCTION run_text(text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE $1; END $$;
`);
const scenario = scenarios(postgres);

describe('a start-up value comes back after', () => {
  const options = { startup: { options: '-c shop.region=eu -c lock_timeout=7s', TimeZone: 'Europe/Oslo' } };
  const show = 'SHOW shop.region; SHOW lock_timeout';

  scenario('a transaction in one Query', ['BEGIN; RESET shop.region; COMMIT', show], options);
  scenario('a RESET in a function', ['SELECT forget()', show], options);
  scenario(
    'a RESET behind a Query that fails',
    [fails('22012', send(query('SELECT 1/0'), query('RESET shop.region'))), show],
    options,
  );
  scenario('a RESET ALL while pinned', ['CREATE TEMP TABLE s ()', 'BEGIN; RESET ALL; COMMIT', show], options);
  scenario(
    'a DISCARD ALL in a segment that then fails',
    [fails('22012', send(extended('DISCARD ALL'), extended('SELECT 1/0'), sync, query(show)))],
    options,
  );
});

describe('a custom setting is kept when its name is', () => {
  const show = `SELECT current_setting('shop.clerk', true)`;

  scenario('computed by the statement', [
    `SELECT set_config('shop.' || k, 'Ann', false) FROM (VALUES ('clerk')) s (k)`,
    show,
    free('RESET ALL'),
  ]);
  scenario('in the argument of dynamic SQL', [free(`SELECT run_text('SET shop.clerk = Ann')`), show]);
  scenario('an argument of EXECUTE', [
    'PREPARE p AS SELECT set_config($1, $2, false)',
    `EXECUTE p('shop.clerk', 'Ann')`,
    'DEALLOCATE p',
    show,
  ]);
});

scenario('a setting is kept while a role hides it', [
  `SET dynamic_library_path = '$libdir:/nowhere'`,
  'SET ROLE clerk',
  `SET work_mem = '9MB'`,
  'RESET ROLE',
  'SHOW dynamic_library_path',
]);

scenario('a start-up value need not be valid text', ['SHOW application_name'], {
  startup: { client_encoding: 'LATIN1', application_name: Buffer.from('caf\xe9', 'latin1') },
});

scenario('a start-up role need not have the right to the other start-up values', ['SHOW log_statement'], {
  startup: { options: '-c role=clerk -c log_statement=ddl' },
});
