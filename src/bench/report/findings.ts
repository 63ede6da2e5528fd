/** A report's headline: what someone who reads nothing else must know. It is plain text, which the format escapes. */

import type { Ratio, Results, Series } from '../compare/results.js';
import { standstillsIn } from '../compare/threshold.js';
import { formatInterval, formatNumber, formatRatio, intervalName, seriesName } from './wording.js';

const LIST = new Intl.ListFormat('en-GB');

export interface Finding {
  /** A `caution` is good and bad at once, or qualifies the other findings. */
  readonly tone: Ratio['verdict'] | 'caution';
  readonly claim: string;
  readonly evidence: string;
}

/** How a variant did against a baseline in one figure. */
interface Outcome extends Pick<Ratio, 'variant' | 'baseline' | 'verdict'> {
  readonly figure: string;
  readonly evidence: string;
}

export function findings(results: Results): Finding[] {
  const pairs = new Map<string, [Outcome, ...Outcome[]]>();
  for (const outcome of results.series.flatMap((series) => outcomesIn(results, series))) {
    const pair = JSON.stringify([outcome.variant, outcome.baseline]);
    pairs.set(pair, [...(pairs.get(pair) ?? []), outcome]);
  }
  return [...abort(results), ...Array.from(pairs.values(), sumUp), ...rateCaps(results)];
}

function abort({ failure }: Results): Finding[] {
  if (failure === undefined) return [];
  const claim = `${failure.variant} aborted, and is compared with no other variant`;
  return [{ tone: 'worse', claim, evidence: failure.message.replace(/\s*\n\s*/g, ' ') }];
}

function outcomesIn(results: Results, series: Series): Outcome[] {
  const figure = seriesName(results, series);
  const measured = series.ratios.map(({ variant, baseline, verdict, ratio, interval }): Outcome => {
    const certainty = interval
      ? `${intervalName(results)} ${formatInterval(interval)}`
      : 'one round cannot tell a difference from noise';
    const evidence = `${formatRatio(ratio)} the ${figure} (${certainty})`;
    return { variant, baseline, verdict, figure, evidence };
  });
  const stopped = standstillsIn(series)
    .filter((pair) => !Object.values(pair).some((name) => name === results.failure?.variant))
    .map((pair): Outcome => ({ ...pair, verdict: 'worse', figure, evidence: `the ${figure} fell to 0` }));
  return [...measured, ...stopped];
}

/** A variant is called better or worse outright only if every figure says so. */
function sumUp(outcomes: readonly [Outcome, ...Outcome[]]): Finding {
  const [{ variant, baseline, verdict }] = outcomes;
  const having = (wanted: Ratio['verdict']): Outcome[] => outcomes.filter((one) => one.verdict === wanted);
  const names = (some: readonly Outcome[]): string => LIST.format(some.map(({ figure }) => figure));
  const evidenceOf = (some: readonly Outcome[]): string => some.map(({ evidence }) => evidence).join('; ');

  if (having(verdict).length === outcomes.length) {
    const claim =
      verdict === 'no clear difference'
        ? `There is no clear difference between ${variant} and ${baseline}`
        : `${variant} is ${verdict} than ${baseline}`;
    return { tone: verdict, claim, evidence: evidenceOf(outcomes) };
  }
  const [better, worse, unclear] = [having('better'), having('worse'), having('no clear difference')];
  const rest = unclear.length > 0 ? `; no clear difference in ${names(unclear)}` : '';
  const evidence = evidenceOf([...better, ...worse]) + rest;
  if (better.length === 0)
    return { tone: 'worse', claim: `${variant} is worse than ${baseline} in ${names(worse)}`, evidence };
  const claim = `${variant} is better than ${baseline} in ${names(better)}`;
  if (worse.length === 0) return { tone: 'better', claim, evidence };
  return { tone: 'caution', claim: `${claim}, and worse in ${names(worse)}`, evidence };
}

/** Under -R a variant that keeps up shows the rate that was asked for, however much more it could do. */
function rateCaps({ variants }: Results): Finding[] {
  const loadsByRate = new Map<number, string[]>();
  for (const { name, groups } of variants) {
    for (const { name: group, flags } of groups) {
      if (!flags.includes('-R')) continue;
      const rate = Number(flags[flags.indexOf('-R') + 1]);
      const load = groups.length > 1 ? `${group} of ${name}` : name;
      loadsByRate.set(rate, [...(loadsByRate.get(rate) ?? []), load]);
    }
  }
  if (loadsByRate.size === 0) return [];
  const caps = Array.from(
    loadsByRate,
    ([rate, loads]) => `${formatNumber(rate)} tps for ${LIST.format(loads)}`,
  );
  return [
    {
      tone: 'caution',
      claim: `-R caps throughput at ${caps.join(', and at ')}`,
      evidence: 'a variant that keeps up shows that rate however fast it is, so compare latency',
    },
  ];
}
