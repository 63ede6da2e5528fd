/** Makes the tables of the built-in scripts, with the columns and contents that pgbench gives them. */

import { connect } from '../../client/client.js';
import type { Conninfo } from '../../client/conninfo.js';

const TELLERS_PER_BRANCH = 10;
const ACCOUNTS_PER_BRANCH = 100_000;
/** From this scale on, pgbench numbers accounts with a bigint. */
const WIDE_SCALE = 20_000;

export interface InitializeOptions {
  readonly scale: number;
  readonly fillfactor?: number | undefined;
  readonly vacuum?: boolean;
  onStep?(step: string): void;
}

export async function initialize(connection: Conninfo, options: InitializeOptions): Promise<void> {
  const client = await connect(connection);
  try {
    for (const [step, statements] of stepsOf(options)) {
      options.onStep?.(step);
      await client.script(statements.join(';'));
    }
  } finally {
    await client.close();
  }
}

/** The statements of a step are one transaction, so the old tables stay unless the new ones are whole. */
function stepsOf({ scale, fillfactor = 100, vacuum = true }: InitializeOptions): Map<string, string[]> {
  const aid = scale >= WIDE_SCALE ? 'bigint' : 'int';
  const storage = `with (fillfactor = ${fillfactor})`;
  const tables = 'pgbench_accounts, pgbench_branches, pgbench_history, pgbench_tellers';
  const numbered = (perBranch: number): string => `generate_series(1, ${scale * perBranch}) as n`;
  const steps = new Map<string, string[]>();
  steps.set('creating tables', [
    `drop table if exists ${tables}`,
    `create table pgbench_history (tid int, bid int, aid ${aid}, delta int, mtime timestamp, filler char(22))`,
    `create table pgbench_branches (bid int not null, bbalance int, filler char(88)) ${storage}`,
    `create table pgbench_tellers (tid int not null, bid int, tbalance int, filler char(84)) ${storage}`,
    `create table pgbench_accounts (aid ${aid} not null, bid int, abalance int, filler char(84)) ${storage}`,
    `insert into pgbench_branches select n, 0 from ${numbered(1)}`,
    `insert into pgbench_tellers select n, (n - 1) / ${TELLERS_PER_BRANCH} + 1, 0 from ${numbered(TELLERS_PER_BRANCH)}`,
    `insert into pgbench_accounts select n, (n - 1) / ${ACCOUNTS_PER_BRANCH} + 1, 0, '' from ${numbered(ACCOUNTS_PER_BRANCH)}`,
    'alter table pgbench_branches add primary key (bid)',
    'alter table pgbench_tellers add primary key (tid)',
    'alter table pgbench_accounts add primary key (aid)',
  ]);
  if (vacuum) steps.set('vacuuming', [`vacuum (freeze, analyze) ${tables}`]);
  return steps;
}
