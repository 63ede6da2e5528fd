/** PostgreSQL's own pgbench as the driver. */

import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Conninfo } from '../../client/conninfo.js';
import type { Load, ScriptSource } from '../driver/load.js';
import { BUILTIN_SCRIPTS } from '../script/builtins.js';
import { type Driver, type Measurement, NOTHING_DONE, type RunOptions } from './driver.js';
import { flagsOf } from './load-flags.js';
import type { PlannedGroup } from './plan.js';

/** A -T that does not run out. SIGALRM, which is how pgbench times itself, ends it with a full report. */
const ENDLESS_SECONDS = 30 * 24 * 3600;
/** Until pgbench has its handler, SIGALRM would kill it. So it starts with that ignored, and is told repeatedly. */
const IGNORING_ALARM = ['-c', 'trap "" ALRM; exec "$0" "$@"'];
const ALARM_INTERVAL_MS = 20;
const MAX_OUTPUT_CHARS = 16_384;

export class PgbenchDriver implements Driver {
  readonly name: string;

  constructor(private readonly program: string) {
    const { stdout } = spawnSync(program, ['--version'], { encoding: 'utf8' });
    const version = /^pgbench \(PostgreSQL\) (\S+)/.exec(stdout ?? '')?.[1];
    if (version === undefined)
      throw new Error(`${program} is not a pgbench that runs; name one with --pgbench`);
    this.name = `pgbench ${version}`;
  }

  check({ load, metrics }: PlannedGroup): void {
    const cannot = (what: string): Error => new Error(`pgbench cannot ${what}; use --driver pgtether`);
    if ('seconds' in load.length && load.length.seconds % 1 > 0)
      throw cannot('run for a fraction of a second');
    if (metrics.includes('p99')) throw cannot('report p99');
    if ((load.databases?.length ?? 0) > 1) throw cannot('spread its clients over several databases');
    if (load.connection.sslpassword) throw cannot('be given sslpassword without showing it to other users');
  }

  async run(load: Load, { signal, onStart }: RunOptions): Promise<Measurement> {
    const directory = mkdtempSync(join(tmpdir(), 'pgtether-'));
    try {
      const scripts = load.scripts.flatMap((script, index) => scriptFlags(script, directory, index));
      await onStart();
      return readReport(await this.execute(load, scripts, signal));
    } finally {
      rmSync(directory, { recursive: true, force: true });
    }
  }

  private async execute(load: Load, scripts: readonly string[], signal: AbortSignal): Promise<string> {
    const { password, ...connection } = load.connection;
    const endless = 'seconds' in load.length && !Number.isFinite(load.length.seconds);
    const args = [
      ...flagsOf(endless ? { ...load, length: { seconds: ENDLESS_SECONDS } } : load),
      ...scripts,
      formatConninfo({ ...connection, dbname: load.databases?.[0] ?? connection.dbname }),
    ];
    const child = spawn('/bin/sh', [...IGNORING_ALARM, this.program, ...args], {
      env: {
        ...process.env,
        LC_ALL: 'C',
        PGCLIENTENCODING: 'UTF8',
        ...(password && { PGPASSWORD: String(password) }),
      },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    const output = { stdout: '', stderr: '' };
    for (const name of ['stdout', 'stderr'] as const) {
      child[name].setEncoding('utf8').on('data', (text: string) => {
        output[name] = (output[name] + text).slice(0, MAX_OUTPUT_CHARS);
      });
    }
    const timer = setInterval(() => {
      if (signal.aborted) child.kill(endless ? 'SIGALRM' : 'SIGTERM');
    }, ALARM_INTERVAL_MS);
    await once(child, 'close').finally(() => clearInterval(timer));
    if (child.exitCode === 0) return output.stdout;
    // Each client that gives up says the same.
    const said = output.stderr.trim().split('\n').slice(0, 6).join('\n');
    throw new Error(
      `pgbench ended with ${child.signalCode ?? `status ${child.exitCode}`}${said && `:\n${said}`}`,
    );
  }
}

function scriptFlags(script: ScriptSource, directory: string, index: number): string[] {
  const builtin = BUILTIN_SCRIPTS.find(({ description }) => script.builtin && description === script.name);
  if (builtin) return ['-b', `${builtin.name}@${script.weight}`];
  // A copy, since pgbench reads neither a byte-order mark nor UTF-16.
  const file = join(directory, `script-${index + 1}.sql`);
  writeFileSync(file, script.text.replace(/\r\n?/g, '\n'));
  return ['-f', `${file}@${script.weight}`];
}

function formatConninfo(connection: Conninfo): string {
  return Object.entries(connection)
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => `${key}='${String(value).replace(/['\\]/g, '\\$&')}'`)
    .join(' ');
}

function readReport(report: string): Measurement {
  const figure = (pattern: RegExp): number => {
    const found = pattern.exec(report);
    if (!found) throw new Error(`pgbench's report has no line like ${pattern.source}`);
    return Number(found[1]);
  };
  const transactions = figure(/^number of transactions actually processed: (\d+)/m);
  if (transactions === 0) return NOTHING_DONE;
  const tps = figure(/^tps = ([\d.]+)/m);
  const latency = figure(/^latency average = ([\d.]+)/m);
  const losses = report.matchAll(/^number of (?:failed transactions|transactions skipped): (\d+)/gm);
  const unfinished = [...losses].reduce((sum, [, count]) => sum + Number(count), 0);
  return { tps, latency, seconds: transactions / tps, transactions, unfinished };
}
