/** `npm run bench:stats`: statistics in shared memory, against a collector thread that is sent messages. */

import { once } from 'node:events';
import { type MessagePort, Worker } from 'node:worker_threads';
import { Command } from 'commander';
import { describeMachine } from '../dist/bench/compare/machine.js';
import { type Figures, type Round, runRounds } from '../dist/bench/compare/rounds.js';
import { PoolCell } from '../dist/stats/counters.js';
import { StatisticsReader } from '../dist/stats/snapshot.js';
import type { Described } from '../dist/stats/statement-stats.js';
import { allocateStatistics, Statistics } from '../dist/stats/statistics.js';
import { positiveInteger, runCommand } from './command.js';
import { ownCpuMs, sum } from './cpu-time.js';
import { printTable, rounded, summaryOf, withRange } from './round-table.js';
import {
  BATCH,
  clockMs,
  type Job,
  MAX_BATCHES,
  type Reads,
  type Report,
  type Run,
  textOf,
  Word,
} from './stats-run.js';

const READERS = [0, 1, 10];
const ENTRIES = [1, 50, 1000];
/** The writer waits when the collector is this many batches behind. That bounds its staleness too. */
const MAX_BACKLOG = 200;
const BYTES_RECEIVED = 60;
const BYTES_SENT = 70;
const { BytesReceived, BytesSent, Transactions } = PoolCell;

interface Design {
  /** Counts the transactions of one batch. */
  write(batch: number): void;
  readonly reads: readonly Promise<Reads>[];
  /** Returns how many transactions were counted. */
  close(): Promise<number>;
}

type Opener = (run: Run, entries: number, readers: readonly Worker[], collector: Worker) => Design;

async function assign<Result>(thread: Worker, job: Job, ports: readonly MessagePort[] = []): Promise<Result> {
  thread.postMessage(job, ports);
  return (await once(thread, 'message'))[0];
}

function durationMs(transaction: number): number {
  return 0.05 + (transaction & 63) * 0.013;
}

const sharedMemory: Opener = (run, entries, readers) => {
  const memory = allocateStatistics(1);
  const statistics = new Statistics(memory, 0);
  const meter = statistics.meter('postgres', 'postgres', 'primary', true);
  meter.follow('localhost:5432');
  const ledger = statistics.statementStats('postgres');
  const shapes = Array.from({ length: entries }, (_, entry) => ({ describe: () => textOf(entry) }));
  for (const shape of shapes) ledger.of(shape);
  return {
    write(batch: number): void {
      for (let at = batch * BATCH; at < (batch + 1) * BATCH; at++) {
        const ms = durationMs(at);
        meter.add(BytesReceived, BYTES_RECEIVED);
        ledger.of(shapes[at % entries] as Described).call(ms, false, false);
        meter.queries(1, ms);
        meter.transactions(1, ms);
        meter.add(BytesSent, BYTES_SENT);
      }
    },
    reads: readers.map((thread) => assign(thread, { ...run, kind: 'read', memory })),
    close: async () => new StatisticsReader(memory).snapshot().total.get(Transactions),
  };
};

const messages: Opener = (run, entries, readers, collector) => {
  const { port1: port, port2: writer } = new MessageChannel();
  const ports: MessagePort[] = [];
  const reads = readers.map((thread) => {
    const { port1, port2 } = new MessageChannel();
    ports.push(port2);
    return assign<Reads>(thread, { ...run, kind: 'ask', collector: port1 }, [port1]);
  });
  const collected = assign<number>(collector, { ...run, kind: 'collect', writer, readers: ports }, [
    writer,
    ...ports,
  ]);
  return {
    write(batch: number): void {
      while (batch - Atomics.load(run.words, Word.Collected) > MAX_BACKLOG)
        Atomics.wait(run.words, Word.Stop, 0, 5);
      for (let at = batch * BATCH; at < (batch + 1) * BATCH; at++)
        port.postMessage([at % entries, durationMs(at), BYTES_RECEIVED, BYTES_SENT] satisfies Report);
    },
    reads,
    close(): Promise<number> {
      port.close();
      return collected;
    },
  };
};

async function measure(open: (run: Run) => Design, lengthMs: number): Promise<Figures> {
  const words = new Int32Array(new SharedArrayBuffer(4 * Word.End));
  const finishedAtMs = new Float64Array(new SharedArrayBuffer(8 * MAX_BATCHES));
  const design = open({ words, finishedAtMs });
  const startMs = clockMs();
  const startCpuMs = ownCpuMs();
  let batches = 0;
  for (let nowMs = startMs; nowMs < startMs + lengthMs && batches < MAX_BATCHES; ) {
    design.write(batches);
    finishedAtMs[batches] = nowMs = clockMs();
    Atomics.store(words, Word.Batches, ++batches);
  }
  const cpuMs = ownCpuMs() - startCpuMs;
  Atomics.store(words, Word.Stop, 1);
  const reads = await Promise.all(design.reads);
  const seconds = (clockMs() - startMs) / 1000;
  const counted = await design.close();
  if (counted !== batches * BATCH)
    throw new Error(`${counted} of ${batches * BATCH} transactions were counted`);
  const total = (figure: keyof Reads): number => sum(reads.map((each) => each[figure]));
  return {
    ns: (1e6 * cpuMs) / counted,
    reads: total('count') / seconds,
    missed: total('missed') / total('count'),
    ageMs: total('ageMs') / total('count'),
  };
}

function clockCostNs(): number {
  const calls = 2_000_000;
  const startCpuMs = ownCpuMs();
  for (let call = 0; call < calls; call++) performance.now();
  return (1e6 * (ownCpuMs() - startCpuMs)) / calls;
}

function rowOf(rounds: readonly Round[], readers: number, entries: number): (string | number)[] {
  const names = ['memory', 'messages'].map((design) => `${design} ${readers} ${entries}`);
  const costs = names.map((name) => summaryOf(rounds, name, 'ns'));
  const [ours = 0, theirs = 0] = costs.map(({ median }) => median);
  const both = (figure: string): string =>
    readers === 0 ? '' : names.map((name) => rounded(summaryOf(rounds, name, figure).median)).join(' / ');
  return [
    readers,
    entries,
    ...costs.map(withRange),
    `${rounded(theirs / ours)}x`,
    ...['reads', 'missed', 'ageMs'].map(both),
  ];
}

async function main(options: { readonly rounds: number; readonly ms: number }): Promise<void> {
  const start = (): Worker => new Worker(new URL('stats-thread.js', import.meta.url));
  const collector = start();
  const threads = Array.from({ length: Math.max(...READERS) }, start);
  await Promise.all([collector, ...threads].map((thread) => once(thread, 'message')));
  const cases = READERS.flatMap((readers) => ENTRIES.map((entries) => ({ readers, entries })));
  const variants = cases.flatMap(({ readers, entries }) =>
    Object.entries({ memory: sharedMemory, messages }).map(([design, open]) => ({
      name: `${design} ${readers} ${entries}`,
      open: (run: Run) => open(run, entries, threads.slice(0, readers), collector),
    })),
  );
  const rounds = await runRounds(variants, ({ open }) => measure(open, options.ms), {
    rounds: options.rounds,
    warmUp: 1,
  });
  await Promise.all([collector, ...threads].map((thread) => thread.terminate()));

  console.log(`${describeMachine()}. Medians (and ranges) of ${options.rounds} rounds of ${options.ms} ms.
One writer and all readers run flat out. Pairs are shared memory / messages.
Cost: the writer's CPU time for one transaction (statement, query, transaction, bytes both ways). It leaves out
the collector's own time, and the clock, which both designs need: ${rounded(clockCostNs())} ns a reading.
Missed: transactions finished before a read began that its answer lacks. The writer waits at ${MAX_BACKLOG * BATCH}.
Age: for how long an answer has been out of date when the reader has it.`);
  printTable(
    ['Readers', 'Entries', 'Shared memory, ns', 'Messages, ns', 'Cheaper', 'Reads/s', 'Missed', 'Age, ms'],
    cases.map(({ readers, entries }) => rowOf(rounds, readers, entries)),
  );
}

await runCommand(
  new Command('npm run bench:stats --')
    .option('--rounds <n>', 'how often each case is measured', positiveInteger, 5)
    .option('--ms <n>', 'length of each run', positiveInteger, 350)
    .action(main),
);
