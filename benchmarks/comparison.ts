/** Puts a benchmark through the rounds, the statistics and the table of `pgtether compare`. */

import { describeMachine } from '../dist/bench/compare/machine.js';
import { RESULTS_FORMAT, RESULTS_VERSION } from '../dist/bench/compare/results.js';
import { runRounds } from '../dist/bench/compare/rounds.js';
import { analyze, DEFAULT_CONFIDENCE, type Measure, type Pair } from '../dist/bench/compare/statistics.js';
import { formatTable } from '../dist/bench/report/table.js';

export interface Comparison<Variant> {
  readonly title: string;
  readonly variants: readonly Variant[];
  /** The default is each variant against the first. */
  readonly pairs?: readonly Pair[];
  readonly rounds: number;
  /** Rounds that run first and are thrown away. */
  readonly warmUp?: number;
  /** What `measure` returns. */
  readonly metric: Pick<Measure, 'metric' | 'unit' | 'better'>;
  /** What it returns beside that, for the variants that have such a figure. */
  readonly secondMetric?: Pick<Measure, 'metric' | 'unit' | 'better'>;
  measure(variant: Variant): Promise<number | { value: number; second: number }>;
}

export async function printComparison<Variant extends { readonly name: string }>({
  title,
  variants,
  pairs,
  rounds,
  warmUp,
  metric,
  secondMetric,
  measure,
}: Comparison<Variant>): Promise<void> {
  const startedAt = new Date().toISOString();
  const figures = async (variant: Variant): Promise<Record<string, number>> => {
    const measured = await measure(variant);
    return typeof measured === 'number' ? { value: measured } : measured;
  };
  const finished = await runRounds(variants, figures, { rounds, warmUp });
  const measures = [{ ...metric, group: title, figure: 'value' }];
  if (secondMetric) measures.push({ ...secondMetric, group: title, figure: 'second' });
  const table = formatTable({
    format: RESULTS_FORMAT,
    version: RESULTS_VERSION,
    title,
    startedAt,
    machine: describeMachine(),
    confidence: DEFAULT_CONFIDENCE,
    plannedRounds: rounds,
    rounds: finished.map(({ order }) => [...order]),
    variants: variants.map(({ name }) => ({ name, groups: [] })),
    series: analyze(finished, measures, { pairs }),
  });
  process.stdout.write(`\n${table}`);
}
