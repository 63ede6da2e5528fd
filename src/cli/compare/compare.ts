/** `pgtether compare`: runs a comparison or reads a stored one, and reports it. */

import type { Comparison } from '../../bench/compare/comparison.js';
import type { Results } from '../../bench/compare/results.js';
import { readResults } from '../../bench/compare/stored-results.js';
import { findRegressions } from '../../bench/compare/threshold.js';
import { isConnectionUrl } from '../../config/url-grammar.js';
import { type CompareFlags, createCommand } from './command.js';
import { checkOutputs, writeOutputs } from './outputs.js';
import { buildComparison } from './request.js';

const OVER_THRESHOLD = 2;
const INTERRUPTED = 130;
const STOP_SIGNALS = ['SIGINT', 'SIGTERM'] as const;

/** Returns the exit status. */
export async function compare(words: readonly string[]): Promise<number> {
  const command = createCommand().parse(words, { from: 'user' });
  const [args, flags] = [command.args, command.opts<CompareFlags>()];
  if (flags.render !== undefined) {
    if (args.length > 0)
      throw new Error('--render runs nothing, so it takes no scenario and no pgbench flags');
    checkOutputs(flags, flags.render);
    const results = readResults(flags.render);
    writeOutputs(results, flags);
    return judge(results, flags.threshold);
  }

  // An error about a file repeats its name, which must not be a target with its password.
  const [first = '-'] = args;
  const isFile =
    !flags.variant && !first.startsWith('-') && !isConnectionUrl(first) && !/password\s*=/.test(first);
  const file = isFile ? first : undefined;
  if (flags.variant && first.endsWith('.json'))
    throw new Error('give a scenario file or --variant, not both');
  const comparison = buildComparison(file, args.slice(isFile ? 1 : 0), flags);
  checkOutputs(flags, file);
  if (flags.setup) await comparison.setUp();

  const results = await runUntilStopped(comparison);
  if (results.rounds.length > 0) writeOutputs(results, flags);
  requireNoFailure(results);
  if (results.rounds.length === results.plannedRounds) return judge(results, flags.threshold);
  tell(`interrupted after ${results.rounds.length} of ${results.plannedRounds} rounds`);
  return INTERRUPTED;
}

/** A second signal finds no handler, and so ends the process even if a statement is stuck. */
async function runUntilStopped(comparison: Comparison): Promise<Results> {
  const stopping = new AbortController();
  const release = (): void => {
    for (const signal of STOP_SIGNALS) process.off(signal, stop);
  };
  const stop = (): void => {
    release();
    stopping.abort();
  };
  for (const signal of STOP_SIGNALS) process.on(signal, stop);
  return comparison.run({ signal: stopping.signal, onProgress: tell }).finally(release);
}

function judge(results: Results, percent: number | undefined): number {
  if (percent === undefined) return 0;
  requireNoFailure(results);
  if (results.rounds.length < 2) throw new Error('--threshold needs at least two rounds');
  const regressions = findRegressions(results, percent);
  for (const regression of regressions) tell(`worse by more than ${percent}%: ${regression}`);
  return regressions.length > 0 ? OVER_THRESHOLD : 0;
}

function requireNoFailure({ failure }: Results): void {
  if (failure) throw new Error(`variant ${failure.variant}: ${failure.message}`);
}

function tell(line: string): void {
  process.stderr.write(`${line}\n`);
}
