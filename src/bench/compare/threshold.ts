import type { Ratio, Results, Series } from './results.js';

/** Names each ratio whose whole interval is more than `percent` on the wrong side of 1, and each standstill. */
export function findRegressions({ series }: Results, percent: number): string[] {
  return series.flatMap((one) => [...slowdowns(one, percent), ...standstills(one)]);
}

function slowdowns({ group, metric, better, ratios }: Series, percent: number): string[] {
  return ratios
    .filter(({ interval: [low, high] = [0, Number.POSITIVE_INFINITY] }) =>
      better === 'higher' ? high < 1 - percent / 100 : low > 1 + percent / 100,
    )
    .map(
      ({ variant, baseline, ratio }) =>
        `${metric} of ${group} in ${variant} is ${ratio.toFixed(3)}x ${baseline}`,
    );
}

function standstills(series: Series): string[] {
  return standstillsIn(series).map(({ variant }) => `${series.metric} of ${series.group} in ${variant} is 0`);
}

/** A fall to 0 has no ratio, and is the worst of all. */
export function standstillsIn({ better, samples }: Series): Pick<Ratio, 'variant' | 'baseline'>[] {
  const [baseline, ...others] = samples;
  if (better !== 'higher' || baseline === undefined || baseline.min === 0) return [];
  return others
    .filter(({ median }) => median === 0)
    .map(({ variant }) => ({ variant, baseline: baseline.variant }));
}
