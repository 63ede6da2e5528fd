import { describe, expect, test } from 'vitest';
import { METRICS, type Metric } from '../../../src/bench/compare/metrics.js';
import type { Results } from '../../../src/bench/compare/results.js';
import { analyze } from '../../../src/bench/compare/statistics.js';
import { findings } from '../../../src/bench/report/findings.js';
import { formatHtml } from '../../../src/bench/report/html.js';
import { formatMarkdown } from '../../../src/bench/report/markdown.js';
import { formatTable } from '../../../src/bench/report/table.js';
import { resultsOf } from './examples.js';

const NOISE = [1.01, 0.99, 1.02, 0.98];

/** Results in which b has that many times a's figure in each metric. */
function bTimesA(factors: Partial<Record<Metric, number>>): Results {
  const metrics = Object.keys(factors) as Metric[];
  const rounds = NOISE.map((noise) => ({
    order: ['a', 'b'],
    figures: new Map([
      ['a', Object.fromEntries(metrics.map((metric) => [metric, 100]))],
      ['b', Object.fromEntries(metrics.map((metric) => [metric, 100 * factors[metric] * noise]))],
    ]),
  }));
  const measures = metrics.map((figure) => ({ figure, group: 'clients', ...METRICS[figure] }));
  return { ...resultsOf({ a: NOISE, b: NOISE }), series: analyze(rounds, measures) };
}

function withRates(results: Results, rates: readonly string[]): Results {
  const variants = results.variants.map((variant, at) => ({
    ...variant,
    groups: variant.groups.map((group) => ({ ...group, flags: [...group.flags, '-R', rates[at]] })),
  }));
  return { ...results, variants };
}

test.each([
  [{ tps: 1, latency: 1 }, 'no clear difference', 'There is no clear difference between b and a'],
  [{ tps: 2, latency: 0.5 }, 'better', 'b is better than a'],
  [{ tps: 2, latency: 1 }, 'better', 'b is better than a in throughput'],
  [{ tps: 1, latency: 20, p99: 9 }, 'worse', 'b is worse than a in average latency and p99 latency'],
  [{ tps: 2, p99: 20 }, 'caution', 'b is better than a in throughput, and worse in p99 latency'],
  [{ seconds: 0.5, tps: 0 }, 'caution', 'b is better than a in elapsed time, and worse in throughput'],
])('%j is summed up as %s', (factors, tone, claim) => {
  expect(findings(bTimesA(factors))).toMatchObject([{ tone, claim }]);
});

test('each rate is named with the variants that it caps', () => {
  expect(findings(withRates(bTimesA({ tps: 2 }), ['100', '2000'])).at(-1)?.claim).toBe(
    '-R caps throughput at 100 tps for a, and at 2,000 tps for b',
  );
});

describe.each([formatTable, formatMarkdown, formatHtml])('%o', (format) => {
  test('a latency that is far worse is in the headline, with the rate that kept throughput equal', () => {
    const report = format(withRates(bTimesA({ tps: 1, latency: 20 }), ['100', '100']));
    expect(report).toMatch(
      /b is worse than a in average latency.* 20\.00x .*no clear difference in throughput/,
    );
    expect(report).toContain('-R caps throughput at 100 tps for a and b');
    expect(report).not.toContain('There is no clear difference');
  });

  test('stored results that do not say why they ended early are not called interrupted', () => {
    const report = format({ ...resultsOf({ a: [1], b: [2] }), interrupted: undefined });
    expect(report).toContain('Ended by a signal or an error after 1 of 4 rounds');
  });
});
