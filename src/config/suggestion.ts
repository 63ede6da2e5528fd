import leven from 'leven';

const MAX_EDITS = 3;

/** The end of a message about an unknown word, or '' when no known word is close to it. */
export function didYouMean(word: string, known: readonly string[]): string {
  let best: string | undefined;
  let bestEdits = Math.min(MAX_EDITS, Math.floor(word.length / 2)) + 1;
  for (const candidate of known) {
    if (Math.abs(candidate.length - word.length) >= bestEdits) continue;
    const edits = leven(word, candidate);
    if (edits < bestEdits) [best, bestEdits] = [candidate, edits];
  }
  best ??= known.find((candidate) => candidate.endsWith(`_${word}`));
  return best === undefined ? '' : `; did you mean ${best}?`;
}
