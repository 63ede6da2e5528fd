/** Runs a load: gets the database ready, starts the threads together, and reads what they counted. */

import { randomBytes } from 'node:crypto';
import { Worker } from 'node:worker_threads';
import { type Client, connect } from '../../client/client.js';
import { DatabaseError } from '../../client/errors.js';
import { parseScript } from '../script/parse.js';
import { Random } from '../script/random.js';
import type { Load, LoadResult, Totals } from './load.js';
import { allocateTally, Cell, since, Tally, totalsOf } from './tally.js';
import type { Assignment, Order, Report } from './thread.js';

/** Through dist/, so that it holds when this file is run from its source. */
const THREAD = new URL('../../../dist/bench/driver/thread.js', import.meta.url);

export interface Progress {
  readonly seconds: number;
  readonly total: Totals;
  /** Since the last report. */
  readonly recent: Totals;
}

export interface RunOptions {
  /** Ends the load as the end of its time would. */
  readonly signal?: AbortSignal;
  /** All clients have connected. The start waits for what this returns. */
  onStart?(): void | Promise<void>;
  /** Told what went wrong and was passed over. */
  onWarning?(message: string): void;
  readonly progress?: { readonly everyMs: number; report(progress: Progress): void } | undefined;
}

export async function runLoad(given: Load, options: RunOptions = {}): Promise<LoadResult> {
  const scripts = given.scripts.map(({ text, name }) => parseScript(text, name, given.mode));
  const { serverVersion, scale } = await prepareDatabase(given, options);
  const seed = given.seed ?? String(randomBytes(8).readBigUInt64LE());
  const variables = { scale: String(scale), ...seedVariables(BigInt(seed)), ...given.variables };
  const load = { ...given, threads: Math.min(given.threads, given.clients), seed, variables };
  const memory = allocateTally(load.threads, scripts);
  const tally = new Tally(memory, scripts);

  const aborts: string[] = [];
  const connectingAt = performance.now();
  const threads = Array.from({ length: load.threads }, (_, thread) =>
    startThread({ load, thread, tally: memory }, aborts),
  );
  const order = (what: Order): void => {
    for (const { worker } of threads) worker.postMessage(what);
  };
  const stop = (): void => order('stop');
  let ticker: NodeJS.Timeout | undefined;
  try {
    await Promise.all(threads.map(({ connected }) => connected));
    const initialConnectMs = performance.now() - connectingAt;
    await options.onStart?.();
    if (options.signal?.aborted) stop();
    options.signal?.addEventListener('abort', stop);
    const startedAt = performance.now();
    order('start');
    ticker = options.progress && reportProgress(tally, startedAt, options.progress);
    const seconds =
      (Math.max(...(await Promise.all(threads.map(({ doneAt }) => doneAt)))) - startedAt) / 1000;

    const reading = tally.read();
    const reconnectMs = (reading[Cell.ConnectMs] as number) / (reading[Cell.Connections] || 1);
    return {
      serverVersion,
      scale,
      seed,
      seconds,
      connectMs: load.reconnect ? reconnectMs : initialConnectMs,
      ...totalsOf(reading, seconds),
      scripts: scripts.map((script, number) => ({
        name: script.name,
        weight: load.scripts[number]?.weight ?? 0,
        ...totalsOf(tally.read([script]), seconds),
        commands: load.timeCommands ? tally.commandsOf(script) : [],
      })),
      aborts,
    };
  } finally {
    clearInterval(ticker);
    options.signal?.removeEventListener('abort', stop);
    await Promise.all(threads.map(({ worker }) => worker.terminate()));
  }
}

interface Thread {
  readonly worker: Worker;
  readonly connected: Promise<void>;
  /** Resolves when the thread has ended, with the moment at which its last client was done. */
  readonly doneAt: Promise<number>;
}

function startThread(assignment: Assignment, aborts: string[]): Thread {
  const worker = new Worker(THREAD, { workerData: assignment });
  const connected = new Promise<void>((resolve, reject) => {
    worker.once('error', reject).on('message', (report: Report) => {
      if (report.kind === 'connected') resolve();
      if (report.kind === 'cannot connect') reject(new Error(report.reason));
    });
  });
  const doneAt = new Promise<number>((resolve, reject) => {
    let at = 0;
    worker.once('error', reject).once('exit', () => resolve(at));
    worker.on('message', (report: Report) => {
      if (report.kind === 'abort') aborts.push(report.reason);
      if (report.kind === 'done') at = performance.now();
    });
  });
  // It is not awaited if the connecting fails.
  doneAt.catch(() => {});
  return { worker, connected, doneAt };
}

function reportProgress(
  tally: Tally,
  startedAt: number,
  { everyMs, report }: NonNullable<RunOptions['progress']>,
): NodeJS.Timeout {
  let last = { seconds: 0, reading: tally.read().fill(0) };
  return setInterval(() => {
    const [seconds, reading] = [(performance.now() - startedAt) / 1000, tally.read()];
    const recent = totalsOf(since(last.reading, reading), seconds - last.seconds);
    last = { seconds, reading };
    report({ seconds, total: totalsOf(reading, seconds), recent });
  }, everyMs);
}

function seedVariables(seed: bigint): Record<string, string> {
  const random = new Random(seed);
  const word = (): bigint => BigInt(Math.floor(random.fraction() * 2 ** 32));
  return {
    random_seed: String(BigInt.asIntN(64, seed)),
    default_seed: String(BigInt.asIntN(64, (word() << 32n) | word())),
  };
}

const VACUUMS: Record<Load['vacuum'], readonly string[]> = {
  none: [],
  'small tables': ['vacuum pgbench_branches', 'vacuum pgbench_tellers', 'truncate pgbench_history'],
  get all(): readonly string[] {
    return [...this['small tables'], 'vacuum analyze pgbench_accounts'];
  },
};

async function prepareDatabase(
  { connection, databases, scripts, scale = 1, vacuum }: Load,
  { onWarning }: RunOptions,
): Promise<{ serverVersion: string; scale: number }> {
  const client = await connect({ ...connection, dbname: databases?.[0] ?? connection.dbname });
  try {
    const actualScale = scripts.some(({ builtin }) => builtin) ? await countBranches(client) : scale;
    for (const statement of VACUUMS[vacuum]) {
      await client.script(statement).catch((error: unknown) => {
        if (!(error instanceof DatabaseError)) throw error;
        onWarning?.(`${statement}: ${error.message} (-n leaves this step out)`);
      });
    }
    return { serverVersion: client.parameters.get('server_version') ?? '', scale: actualScale };
  } finally {
    await client.close();
  }
}

async function countBranches(client: Client): Promise<number> {
  const advice = 'a built-in script needs the tables that "pgtether bench -i" makes';
  const { rows } = await client.query('select count(*) from pgbench_branches').catch((error: unknown) => {
    throw error instanceof DatabaseError && error.code === '42P01'
      ? new Error(`${error.message}; ${advice}`)
      : error;
  });
  const count = Number(rows[0]?.count);
  if (count === 0) throw new Error(`pgbench_branches is empty; ${advice}`);
  return count;
}
