import { RESULTS_FORMAT, RESULTS_VERSION, type Results } from '../../../src/bench/compare/results.js';
import { analyze } from '../../../src/bench/compare/statistics.js';

/** Takes each variant's throughput in each round. The first variant is the baseline. */
export function resultsOf(throughputs: Readonly<Record<string, readonly number[]>>): Results {
  const order = Object.keys(throughputs);
  const rounds = (Object.values(throughputs)[0] ?? []).map((_, round) => ({
    order,
    figures: new Map(order.map((name) => [name, { tps: throughputs[name]?.[round] ?? 0 }])),
  }));
  const group = {
    name: 'clients',
    target: 'app@localhost:5432/shop',
    driver: 'pgbench',
    flags: ['-c', '8', '-D', 'name=two words'],
    scripts: [{ name: 'one.sql', weight: 1, text: 'SELECT 1;\n' }],
  };
  return {
    format: RESULTS_FORMAT,
    version: RESULTS_VERSION,
    title: 'Pipelines',
    startedAt: '2026-01-02T03:04:05.000Z',
    machine: '2 cores',
    confidence: 0.95,
    plannedRounds: 4,
    interrupted: rounds.length < 4,
    rounds: rounds.map(() => order),
    variants: order.map((name) => ({ name, server: 'PostgreSQL 18.1', groups: [group] })),
    series: analyze(rounds, [
      { figure: 'tps', group: 'clients', metric: 'throughput', unit: 'tps', better: 'higher' },
    ]),
  };
}

export function fourRounds(): Results {
  const results = resultsOf({
    plain: [1000, 1100, 900, 1000],
    piped: [4000, 4500, 3700, 4100],
    same: [1020, 1080, 910, 990],
    slow: [500, 560, 440, 500],
  });
  Object.assign(results.series[0]?.ratios[0] ?? {}, { published: '4.2x on the list' });
  return results;
}

/** With `text` in every place where a user's words can stand. */
export function resultsSaying(text: string): Results {
  const fixed = ['format', 'better', 'verdict'];
  return JSON.parse(JSON.stringify({ ...fourRounds(), description: '' }), (key, value) =>
    typeof value === 'string' && !fixed.includes(key) ? value + text : value,
  );
}
