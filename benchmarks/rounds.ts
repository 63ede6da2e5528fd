/**
 * Compares contestants on a machine whose speed drifts. Each round measures all of them back to back, and
 * each goes first in turn, so neither the moment nor the place in the order favours one.
 */

/** For each contestant, one figure per round. */
export type Samples<T> = Map<T, number[]>;

export interface Summary {
  readonly median: number;
  readonly min: number;
  readonly max: number;
}

export interface Comparison {
  readonly ofMedians: number;
  /** Of the ratios within each round. Drift between rounds cancels here, so this is the one to trust. */
  readonly perRound: Summary;
}

export async function runRounds<T>(
  contestants: readonly T[],
  rounds: number,
  measure: (contestant: T) => Promise<number>,
): Promise<Samples<T>> {
  const entries = contestants.map((contestant): [T, number[]] => [contestant, []]);
  for (let round = 0; round < rounds; round++) {
    const first = round % entries.length;
    for (const [contestant, figures] of [...entries.slice(first), ...entries.slice(0, first)]) {
      figures.push(await measure(contestant));
    }
  }
  return new Map(entries);
}

export function summarize(figures: readonly number[]): Summary {
  const sorted = figures.toSorted((a, b) => a - b);
  const at = (index: number): number => sorted[index] ?? Number.NaN;
  const middle = (sorted.length - 1) / 2;
  return {
    median: (at(Math.floor(middle)) + at(Math.ceil(middle))) / 2,
    min: at(0),
    max: at(sorted.length - 1),
  };
}

export function compare(figures: readonly number[], baseline: readonly number[]): Comparison {
  return {
    ofMedians: summarize(figures).median / summarize(baseline).median,
    perRound: summarize(figures.map((figure, round) => figure / (baseline[round] ?? Number.NaN))),
  };
}
