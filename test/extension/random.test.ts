/**
 * One session plays random transactions. After each, what its messages said is compared with what SQL says.
 *
 * PGTETHER_SEEDS=200 plays more seeds, and PGTETHER_SEED=17 plays that one.
 *
 * PGTETHER_VALGRIND=1 runs the server under valgrind's memcheck, and fails on any report that has the module
 * in a stack, or that is about bytes sent to the client. It takes minutes for each seed.
 */

import { chmodSync, mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect, test } from 'vitest';
import { Dice } from '../fidelity/random-moves.js';
import { query } from '../support/messages.js';
import { usePostgres } from '../support/postgres.js';
import { entriesOf, lsn } from './pairs.js';
import { RandomTransactions, SCHEMA } from './random-transactions.js';
import { moduleSettings, RichSession, RUN_TEXT } from './rich-session.js';

const TRANSACTIONS = 700;
const TIMEOUT_MS = 900_000;

const { PGTETHER_SEED, PGTETHER_SEEDS = '3', PGTETHER_VALGRIND } = process.env;
const seeds = PGTETHER_SEED
  ? [Number(PGTETHER_SEED)]
  : Array.from({ length: Number(PGTETHER_SEEDS) }, (_, n) => n + 1);

/** In functions, so that their plans are kept. */
const ORACLE = `
  -- Not currval, whose mere attempt may set Q.
  CREATE FUNCTION has_lastval() RETURNS bool LANGUAGE plpgsql AS $$
    BEGIN RETURN lastval() > 0; EXCEPTION WHEN object_not_in_prerequisite_state THEN RETURN false; END $$;
  CREATE FUNCTION truth() RETURNS json LANGUAGE plpgsql AS $$ BEGIN RETURN json_build_object(
    'T', EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = pg_my_temp_schema()),
    'H', EXISTS (SELECT FROM pg_cursors WHERE is_holdable),
    'P', EXISTS (SELECT FROM pg_prepared_xacts),
    'S', EXISTS (SELECT FROM pg_prepared_statements WHERE from_sql),
    'N', EXISTS (SELECT FROM pg_listening_channels()),
    'A', EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
    'M', pg_my_temp_schema() <> 0,
    'Q', has_lastval(),
    'statements', ARRAY(SELECT name FROM pg_prepared_statements WHERE NOT from_sql),
    'listed', ARRAY(SELECT json_build_array(name, context, setting, current_setting(name))
      FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction%'),
    'unlisted', json_build_object('role', current_setting('role'), 'session_authorization', session_user,
      'shop.region', coalesce(current_setting('shop.region', true), ''))); END $$;
  CREATE FUNCTION commits_since(bigint) RETURNS bigint LANGUAGE plpgsql AS $$ BEGIN RETURN (
    SELECT count(*) FROM generate_series($1, pg_snapshot_xmax(pg_current_snapshot())::text::bigint - 1) id
    WHERE pg_xact_status(id::text::xid8) = 'committed'); END $$;
`;

/** pg_settings lacks these, so SQL cannot tell whether they were set to this or left alone. */
const UNLISTED_DEFAULTS = { role: 'none', session_authorization: 'postgres', 'shop.region': '' };

type Truth = Record<'T' | 'H' | 'P' | 'S' | 'N' | 'A' | 'M' | 'Q', boolean> & {
  statements: string[];
  listed: [name: string, context: string, inBaseUnits: string, shown: string][];
  unlisted: Record<string, string>;
};

const reports = PGTETHER_VALGRIND ? mkdtempSync(join(tmpdir(), 'memcheck-')) : undefined;
if (reports) {
  chmodSync(reports, 0o777);
  afterAll(() => rmSync(reports, { recursive: true }));
}
const MEMCHECK = [
  'valgrind',
  '--vgdb=no',
  '--track-origins=yes',
  '--num-callers=16',
  '--leak-check=no',
  '--xml=yes',
];

const postgres = usePostgres(RUN_TEXT + SCHEMA + ORACLE, {
  settings: moduleSettings(),
  runUnder: reports ? [...MEMCHECK, '--show-leak-kinds=none', `--xml-file=${reports}/%p.xml`] : [],
});

/** Holds a session's messages to the rules that need no SQL, and to SQL whenever it is idle. */
class Audit {
  /** Which values of which keys were seen, such as T=1. */
  readonly seen = new Set<string>();
  #statements: string[] = [];
  #removed: string[] = [];

  constructor(
    private readonly session: RichSession,
    private readonly firstXid: string,
  ) {}

  async play(batches: Buffer[]): Promise<void> {
    const { session } = this;
    const [before, lastCommit] = [await this.#look(), session.pairs.C];
    for (const batch of batches) await this.#send(batch);
    if (session.client.status !== 'I') await this.#send(query('ROLLBACK'));
    const [after, { L, C }] = [await this.#look(), session.pairs];

    expect(before.position <= lsn(L) && lsn(L) <= after.position, `L=${L}`).toBe(true);
    if (after.commits === before.commits) expect(C, 'C').toBe(lastCommit);
    else expect(before.position < lsn(C) && lsn(C) <= lsn(L), `C=${C}`).toBe(true);
  }

  async compareWithSql(): Promise<void> {
    const { pairs, flags, settings } = this.session;
    const truth: Truth = JSON.parse(String(await this.session.value('SELECT truth()')));
    expect(flags, 'flags').toBe([...'THPSNA'].filter((key) => truth[key as keyof Truth]).join(''));
    expect(pairs.M, 'M').toBe(truth.M ? '1' : undefined);
    if (truth.Q) expect(pairs.Q, 'Q').toBe('1');
    expect(pairs.X, 'X').toBeUndefined();

    const expected = { ...truth.unlisted };
    for (const [name, context, inBaseUnits, shown] of truth.listed) {
      const key = context === 'user' ? name : `!${name}`;
      expected[key] = settings[key] === shown ? shown : inBaseUnits;
    }
    expect({ ...UNLISTED_DEFAULTS, ...settings }, 'G').toEqual(expected);

    const gone = this.#statements.filter((name) => !truth.statements.includes(name));
    expect(this.#removed.splice(0).sort(), 'D').toEqual(gone.sort());
    this.#statements = truth.statements;
    expect([this.session.flags, this.session.pairs.G], 'after a mere SELECT').toEqual([flags, undefined]);
  }

  async #send(batch: Buffer): Promise<void> {
    const { session } = this;
    const { flags, settings } = session;
    await session.exchange(batch);
    const { pairs } = session;
    if (session.client.status !== 'I')
      expect([session.flags, pairs.G], 'in a block').toEqual([flags, undefined]);
    if (pairs.G !== undefined) expect(session.settings, 'a needless G').not.toEqual(settings);
    this.#removed.push(...entriesOf(pairs.D).filter((name) => name !== '*'));
    for (const key of 'THPSNAQGD') this.seen.add(`${key}=${Number((pairs[key] ?? '0') !== '0')}`);
  }

  /** From another session, so as not to disturb this one. Nobody else commits meanwhile. */
  async #look() {
    const [row] = await postgres.admin.rows(
      `SELECT pg_current_wal_insert_lsn(), commits_since(${this.firstXid})`,
    );
    return { position: lsn(row?.[0]), commits: row?.[1] };
  }
}

test.each(seeds)(
  'seed %i',
  async (seed) => {
    const { admin } = postgres;
    for (const [name] of await admin.rows('SELECT gid FROM pg_prepared_xacts')) {
      await admin.rows(`ROLLBACK PREPARED '${name}'`);
    }
    const dice = new Dice(seed);
    const transactions = new RandomTransactions(dice, postgres.cluster.version);
    const session = await RichSession.login(postgres.port);
    const audit = new Audit(session, String(await admin.value('SELECT pg_current_xact_id()')));
    const history: string[] = [];
    for (let count = 1; count <= TRANSACTIONS; count++) {
      if (dice.below(25) === 0) {
        const sql = transactions.interference();
        history.push(`another session: ${sql}`);
        await admin.exchange(query(sql));
        // The module can read the catalogs only at a commit. Until the next one, T may still be 1.
        await session.run('SELECT 1');
      }
      const batches = transactions.next();
      history.push(batches.map((bytes) => bytes.toString('latin1').replace(/[^ -~]+/g, ' ')).join(' | '));
      try {
        await audit.play(batches);
        await audit.compareWithSql();
      } catch (cause) {
        throw new Error(`seed ${seed}, transaction ${count}, the last of:\n${history.slice(-4).join('\n')}`, {
          cause,
        });
      }
    }
    expect(audit.seen.size, `only ${[...audit.seen].sort()}`).toBe(2 * 'THPSNAQGD'.length);
  },
  TIMEOUT_MS,
);

test.runIf(reports)('memcheck has nothing to say of the module', async () => {
  // So that the module's part in the end of a backend is checked too.
  await postgres.cluster.halt();
  const files = readdirSync(String(reports)).map((name) => readFileSync(join(String(reports), name), 'utf8'));
  expect(files.length).toBeGreaterThan(seeds.length);
  const errors = files.flatMap((xml) => xml.match(/<error>.*?<\/error>/gs) ?? []);
  console.log(`memcheck watched ${files.length} processes, and made ${errors.length} reports in all`);
  // The server itself writes padding to its files, at times beneath the module's utility hook.
  const notPadding = errors.filter((error) => !/Syscall param p?write/.test(error));
  expect(notPadding.filter((error) => /<obj>[^<]*pgtether[^</]*\.so|socketcall\.send/.test(error))).toEqual(
    [],
  );
});
