import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, test } from 'vitest';
import type { Results } from '../../src/bench/compare/results.js';
import { buildComparison } from '../../src/cli/compare/request.js';
import { type Cluster, startCluster } from '../support/cluster.js';

const DIRECTORY = fileURLToPath(new URL('../../scenarios', import.meta.url));

let cluster: Cluster;
let target: string;

beforeAll(async () => {
  cluster = await startCluster();
  target = `postgres://postgres@127.0.0.1:${cluster.port}/postgres`;
});
afterAll(() => cluster?.stop());

async function run(file: string, variables: Record<string, string | number>): Promise<Results> {
  const set = Object.entries(variables).map((pair) => pair.join('='));
  const comparison = buildComparison(join(DIRECTORY, file), [], {
    set,
    rounds: '1',
    warmUp: '0',
    setup: true,
  });
  await comparison.setUp();
  const results = await comparison.run();
  if (results.failure) throw new Error(`${results.failure.variant}: ${results.failure.message}`);
  return results;
}

test('every shipped scenario has a test here', () => {
  expect(readdirSync(DIRECTORY).sort()).toEqual(['pipeline.json', 'statistics.json', 'sync-pipeline.json']);
});

test.concurrent.for([
  { file: 'pipeline.json', sizes: { clients: 2 }, published: '4.2x' },
  { file: 'sync-pipeline.json', sizes: { scale: 1 }, published: '1.14x' },
])('$file gives a ratio beside the published one', async ({ file, sizes, published }, { expect }) => {
  const { series } = await run(file, { target, seconds: 1, ...(sizes as Record<string, number>) });
  expect(series).toMatchObject([
    { unit: 'tps', ratios: [{ published: expect.stringContaining(published) }] },
  ]);
});

test('statistics.json has each updater make all its updates, on rows of its own', async () => {
  const servers = { collector: target, shared: target, databases: 2 };
  const alone = await run('statistics.json', {
    ...servers,
    tables: 3,
    updaters: 1,
    readers: 0,
    transactions: 1,
  });
  expect(alone.series.map(({ group }) => group)).toEqual(['updaters']);

  const sizes = { tables: 2, updaters: 4, readers: 1, transactions: 3, statements: 5 };
  const { series } = await run('statistics.json', { ...servers, ...sizes });
  expect(series).toMatchObject([
    { group: 'updaters', unit: 's', ratios: [{ published: expect.stringContaining('0.97x') }] },
    { group: 'readers', unit: 'transactions' },
  ]);

  const inBoth = async (sql: string): Promise<string[]> => {
    const answers = await Promise.all(
      [1, 2].map((number) => cluster.sql(sql, `pgtether_statistics_${number}`)),
    );
    return answers.flatMap((answer) => answer.split('\n')).sort();
  };
  expect(await inBoth("select to_regclass('experiment.t3') is null")).toEqual(['t', 't']);
  // Two variants, of three transactions, of five updates.
  expect(
    await inBoth(`select updater, sum(updates) from (table experiment.t1 union all table experiment.t2) t
      where updates > 0 group by updater`),
  ).toEqual(['0|30', '1|30', '2|30', '3|30']);
});
