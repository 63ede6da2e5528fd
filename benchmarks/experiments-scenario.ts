/** Runs a shipped scenario as `pgtether compare` does, and words its results as cells of a Markdown table. */

import { fileURLToPath } from 'node:url';
import type { Results, Series } from '../dist/bench/compare/results.js';
import { formatInterval, formatRatio } from '../dist/bench/report/wording.js';
import { buildComparison } from '../dist/cli/compare/request.js';
import { SUPERUSER } from '../dist/cli/postgres/cluster.js';
import { LOOPBACK } from '../dist/cli/postgres/port.js';

export interface Method {
  readonly rounds: number;
  readonly warmUp: number;
  readonly driver: 'pgtether' | 'pgbench';
}

export async function runScenario(
  name: string,
  variables: Readonly<Record<string, string | number>>,
  { rounds, warmUp, driver }: Method,
): Promise<Results> {
  const file = fileURLToPath(new URL(`../scenarios/${name}.json`, import.meta.url));
  const comparison = buildComparison(file, [], {
    set: Object.entries(variables).map((pair) => pair.join('=')),
    rounds: String(rounds),
    warmUp: String(warmUp),
    driver,
    setup: true,
  });
  await comparison.setUp();
  const results = await comparison.run();
  if (results.failure) throw new Error(`${results.failure.variant}: ${results.failure.message}`);
  return results;
}

export function targetOf({ port }: { readonly port: number }): string {
  return `postgres://${SUPERUSER}@${LOOPBACK}:${port}/postgres`;
}

/** Each variant's mean and standard deviation. */
export function sampleCells({ samples }: Series): string[] {
  return samples.map(({ mean, deviation }) => {
    const digits = mean >= 100 ? 0 : mean >= 10 ? 1 : 2;
    const format = (value: number): string =>
      value.toLocaleString('en-US', { minimumFractionDigits: digits, maximumFractionDigits: digits });
    return `${format(mean)} ± ${format(deviation)}`;
  });
}

export function ratioCell({ ratios: [first] }: Series): string {
  if (!first) return '';
  return `${formatRatio(first.ratio)}${first.interval ? ` (${formatInterval(first.interval)})` : ''}`;
}

export function printRow(cells: readonly (string | number)[]): void {
  console.log(`| ${cells.join(' | ')} |`);
}

export function printHeading(caption: string, headings: readonly string[]): void {
  console.log(`\n${caption}\n`);
  printRow(headings);
  printRow(headings.map(() => '---'));
}
