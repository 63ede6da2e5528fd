/** What a report says, in whichever format. All of it is plain text, which the format must escape. */

import type { Results, Series, Variant } from '../compare/results.js';
import { shellWord } from './shell-word.js';

/** The interval from two rounds can end at a number with hundreds of digits. */
const MAX_RATIO = 10_000;

/** Whole from 1,000 up, and four significant digits below. */
export function formatNumber(value: number): string {
  return value.toLocaleString(
    'en-US',
    Math.abs(value) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 },
  );
}

/** With more digits where two would pass a ratio off as 1 or as 0. */
export function formatRatio(ratio: number): string {
  if (ratio > MAX_RATIO) return `over ${formatRatio(MAX_RATIO)}`;
  if (ratio < 1 / MAX_RATIO) return `under ${formatRatio(1 / MAX_RATIO)}`;
  if (ratio < 0.1) return `${ratio.toLocaleString('en-US', { maximumSignificantDigits: 2 })}x`;
  if (ratio >= 100) return `${formatNumber(ratio)}x`;
  return `${ratio.toFixed(ratio !== 1 && Math.abs(ratio - 1) < 0.005 ? 3 : 2)}x`;
}

export function formatInterval([low, high]: readonly [number, number]): string {
  return `${formatRatio(low)} to ${formatRatio(high)}`;
}

export function intervalName({ confidence }: Results): string {
  return `${formatNumber(confidence * 100)}% confidence interval`;
}

/** A group is named only where there is another to tell it from. */
export function seriesName(results: Results, { group, metric }: Series): string {
  return results.series.some((other) => other.group !== group) ? `${metric} of ${group}` : metric;
}

export function seriesScale({ unit, better }: Series): string {
  return `${unit === '' ? '' : `${unit}, `}${better} is better`;
}

/** With no finished round there is nothing to show, whatever else the results hold. */
export function measuredSeries(results: Results): Series[] {
  return results.rounds.length === 0 ? [] : results.series;
}

export function caveats(results: Results): string | undefined {
  return [earlyEnd(results), ...(results.warnings ?? [])].filter(Boolean).join(' ') || undefined;
}

function earlyEnd({ rounds, plannedRounds, failure, interrupted }: Results): string | undefined {
  if (rounds.length >= plannedRounds) return undefined;
  // Results of the first release record neither.
  const how = failure ? 'Ended by that error' : interrupted ? 'Interrupted' : 'Ended by a signal or an error';
  if (rounds.length === 0) return `${how} before the first round finished, so there is nothing to compare.`;
  return `${how} after ${rounds.length} of ${plannedRounds} rounds. Only finished rounds count.`;
}

export function circumstances({ rounds, startedAt, machine }: Results): string {
  return `${rounds.length} ${rounds.length === 1 ? 'round' : 'rounds'}, started ${startedAt} on ${machine}`;
}

/** Quoted as for a shell, so that one flag with a space in it does not read as two. */
export function formatFlags({ flags }: Variant['groups'][number]): string {
  return flags.map(shellWord).join(' ');
}
