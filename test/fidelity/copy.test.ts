import { describe } from 'vitest';
import {
  copyData,
  copyDone,
  copyFail,
  extended,
  flush,
  invoke,
  parse,
  query,
  sync,
} from '../support/messages.js';
import { usePostgres } from '../support/postgres.js';
import { scenarios } from '../support/scenario.js';
import { fails, free, pinned, send, sendUntil } from '../support/steps.js';

const postgres = usePostgres(`
  CREATE TABLE crates (n int);
  CREATE FUNCTION claim() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN PERFORM pg_advisory_lock(NEW.n); RETURN NEW; END $$;
  CREATE TABLE claims (n int);
  CREATE TRIGGER claim BEFORE INSERT ON claims FOR EACH ROW EXECUTE FUNCTION claim();
`);
const scenario = scenarios(postgres, 'DELETE FROM crates');

const COPY_IN = 'COPY crates FROM STDIN';
const CRATES = 'SELECT count(*), sum(n) FROM crates';
const begin = sendUntil('G', query(COPY_IN));
const finish = (...messages: Buffer[]) => sendUntil('Z', ...messages);

describe('COPY FROM STDIN', () => {
  scenario('takes rows cut anywhere, and ignores Flush and Sync among them', [
    `SET lock_timeout = '5s'`,
    begin,
    sendUntil('', copyData('1\n2'), flush, sync, copyData('')),
    free(finish(copyData('0\n'), copyData('3\n'.repeat(50_000)), sync, copyDone)),
    CRATES,
  ]);

  scenario('in the extended protocol has one ReadyForQuery for two Syncs', [
    sendUntil('G', extended(COPY_IN), sync),
    free(send(copyData('1\n'), copyDone, sync)),
    send(parse('load', COPY_IN), sync),
    sendUntil('G', invoke('load'), flush),
    free(send(copyData('2\n'), copyDone, sync)),
    CRATES,
  ]);

  scenario('may be sent whole, without waiting', [
    free(send(query(COPY_IN), copyData('1\n'), copyDone, query(CRATES))),
    free(sendUntil('ZZ', extended(COPY_IN), sync, copyData('2\n'), copyDone, sync, query(CRATES))),
  ]);

  scenario('may come twice in one Query, among other statements', [
    sendUntil('G', query(`SET lock_timeout = '5s'; ${COPY_IN}; ${COPY_IN}; ${CRATES}`)),
    sendUntil('G', copyData('1\n'), copyDone),
    free(finish(copyData('2\n'), copyDone)),
    'SHOW lock_timeout',
  ]);

  scenario('is abandoned by CopyFail', [
    begin,
    free(fails('57014', finish(copyData('1\n'), copyFail('changed my mind')))),
    sendUntil('G', extended(COPY_IN), sync),
    free(fails('57014', send(copyFail('again'), sync))),
    CRATES,
  ]);

  scenario('drops the data that follows a bad row', [
    begin,
    free(fails('22P02', finish(copyData('1\nplenty\n')))),
    free(send(copyData('2\n'), copyDone, query(CRATES))),
    sendUntil('G', extended(COPY_IN), sync),
    fails('22P02', sendUntil('E', copyData('plenty\n'))),
    free(send(copyData('2\n'), copyDone, sync)),
    CRATES,
  ]);

  scenario('that never starts leaves its Sync in force', [
    free(fails('42P01', send(extended('COPY nowhere FROM STDIN'), sync, copyData('1\n'), copyDone, sync))),
    free(fails('42P01', send(query('COPY nowhere FROM STDIN'), copyData('1\n'), copyDone, query(CRATES)))),
  ]);

  scenario('belongs to its transaction', [
    'BEGIN',
    begin,
    finish(copyData('1\n'), copyDone),
    free('ROLLBACK'),
    CRATES,
  ]);

  scenario('pins when a trigger takes a lock', [
    sendUntil('G', query('COPY claims FROM STDIN')),
    pinned(finish(copyData('6\n'), copyDone)),
    free('SELECT pg_advisory_unlock(6)'),
  ]);
});

describe('COPY TO STDOUT', () => {
  scenario('gives text and binary, in both protocols', [
    free('COPY (SELECT generate_series(1, 2000)) TO STDOUT'),
    free(send(extended(`COPY (SELECT 1, 'two') TO STDOUT (FORMAT binary)`), sync, query(CRATES))),
  ]);

  scenario('may fail part of the way', [
    free(fails('22012', 'COPY (SELECT 6 / n FROM generate_series(3, 0, -1) n) TO STDOUT')),
    CRATES,
  ]);

  scenario('pins when its query takes a lock', [
    pinned('COPY (SELECT pg_advisory_lock(6)) TO STDOUT'),
    free('SELECT pg_advisory_unlock(6)'),
  ]);
});
