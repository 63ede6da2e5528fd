/** Real threads write while this one reads. */

import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { expect, onTestFinished, test } from 'vitest';
import { PoolCell } from '../../src/stats/counters.js';
import { allocateSharedCounters, MAX_ACCOUNTS, SharedCounterTable } from '../../src/stats/shared-counters.js';
import { type Counts, StatisticsReader } from '../../src/stats/snapshot.js';
import { allocateStatistics, Statistics } from '../../src/stats/statistics.js';
import { until } from '../support/until.js';

const WORKERS = 3;
/** Threads meet only when two have a core at once, which on a busy machine is seldom. */
const PATIENCE_MS = 100_000;
/** Each addition changes both halves of a double, so half of one would leave a remainder. */
const BYTES = 2 ** 20 + 7;

const sharedWords = (count: number) => new Int32Array(new SharedArrayBuffer(4 * count));
const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

/** Returns a function that stops the threads, and gives what each job returned. */
function start(job: string, memory: unknown, options: object = { bytes: BYTES }) {
  const stop = sharedWords(1);
  const results = Array.from({ length: WORKERS }, async (_, worker): Promise<number> => {
    const workerData = { job, worker, memory, stop, options };
    return (await once(new Worker(new URL('jobs.js', import.meta.url), { workerData }), 'message'))[0];
  });
  const finish = () => {
    Atomics.store(stop, 0, 1);
    return Promise.all(results);
  };
  onTestFinished(async () => void (await finish()));
  return finish;
}

/** Reads until the total has been seen to move many times, and returns whatever was torn or went back. */
async function watch(reader: StatisticsReader, databases: string[]): Promise<string[]> {
  const faults: string[] = [];
  const last = new Map<string, number>();
  const note = (name: string, value: number) => {
    const before = last.get(name) ?? 0;
    if (!(value >= before)) faults.push(`${name} went from ${before} to ${value}`);
    last.set(name, value);
    return value > before;
  };
  const check = (name: string, counts: Counts | undefined) => {
    if ((counts?.get(PoolCell.BytesSent) ?? 0) % BYTES !== 0) faults.push(`${name} is torn`);
    note(`${name} queries`, counts?.queries.count ?? 0);
    note(`${name} time`, counts?.queries.totalMs ?? 0);
    return note(`${name} transactions`, counts?.get(PoolCell.Transactions) ?? 0);
  };
  let moves = 0;
  await until(() => {
    for (let read = 0; read < 200; read++) {
      const snapshot = reader.snapshot();
      if (check('total', snapshot.total)) moves++;
      for (const name of databases) check(name, snapshot.databases.get(name));
      note('calls', sum(reader.statements().map(({ calls }) => calls)));
    }
    return moves > 1_000;
  }, PATIENCE_MS);
  return faults.slice(0, 5);
}

test('sums are whole, never go back, and end exact, also when every worker is replaced', async () => {
  const memory = allocateStatistics(WORKERS);
  const reader = new StatisticsReader(memory);
  const finish = start('count', memory);
  expect(await watch(reader, ['shop'])).toEqual([]);
  const steps = sum(await finish());
  expect(reader.snapshot().hosts.map(({ counts }) => counts.get(PoolCell.Transactions))).toEqual([steps]);
  expect(reader.statements()).toMatchObject([{ database: 'shop', text: 'SELECT ?', calls: steps }]);

  for (let worker = 0; worker < WORKERS; worker++) new Statistics(memory, worker);
  expect([reader.snapshot().hosts, reader.snapshot().departed.size]).toEqual([[], 0]);
  expect(reader.snapshot().total.queries.count).toBe(steps);
  expect(reader.statements()).toMatchObject([{ text: undefined, calls: steps }]);
});

test('nothing is lost, doubled or goes back while rows are claimed and freed', async () => {
  const memory = allocateStatistics(WORKERS);
  const reader = new StatisticsReader(memory);
  const finish = start('churn', memory);
  expect(await watch(reader, ['kept1', 'kept2'])).toEqual([]);
  const steps = await finish();
  const { total, hosts, databases } = reader.snapshot();
  expect(total.get(PoolCell.Transactions)).toBe(sum(steps));
  expect([hosts, [...databases.keys()].sort()]).toEqual([[], ['kept1', 'kept2']]);
  expect(databases.get('kept2')?.queries.count).toBe(sum(steps.map((count) => Math.floor(count / 3))));
  expect(reader.statements()).toMatchObject([{ text: undefined, calls: sum(steps) }]);
});

test.each([1, 4])('a cap of %i is reached and never exceeded', async (limit) => {
  const memory = allocateSharedCounters(WORKERS);
  const taken = sharedWords(WORKERS);
  const finish = start('contend', memory, { limit, held: sharedWords(1), taken });
  await until(() => taken.every((count) => count > 20_000), PATIENCE_MS);
  expect(Math.max(...(await finish()))).toBe(limit);
  expect(new SharedCounterTable(memory, 0).free).toBe(MAX_ACCOUNTS - 1);
});
