/** Numbers as the dashboard shows them. */

const WHOLE = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat('en-US', { maximumSignificantDigits: 3 });

/** The largest first, each with its length in milliseconds. */
const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1_000],
  ['ms', 1],
] as const;

export const NOTHING = '–';

export function formatCount(count: number): string {
  return (count < 10 ? ROUGH : WHOLE).format(count);
}

export function formatDuration(ms: number): string {
  if (ms === 0) return '0';
  const [unit, unitMs] = UNITS.find(([, length]) => ms >= length) ?? ['µs', 0.001];
  return `${ROUGH.format(ms / unitMs)} ${unit}`;
}

/** Only all is 100%, and only none is nothing. */
export function formatShare(part: number, whole: number): string {
  if (part === 0) return NOTHING;
  if (part >= whole) return '100%';
  const percent = (100 * part) / whole;
  return percent < 1 ? '<1%' : `${Math.min(Math.round(percent), 99)}%`;
}

export function formatClock(epochMs: number): string {
  return new Date(epochMs).toLocaleTimeString('en-GB');
}
