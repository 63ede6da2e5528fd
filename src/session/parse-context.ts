import { PARSE_CONTEXT_SETTINGS } from '../sql/analysis.js';
import { foldName } from '../sql/setting-names.js';
import { literal } from './apply.js';
import { IDENTITY_SETTINGS, Settings } from './settings.js';
import { PairMemo } from './settings-memo.js';

/** A server parses a statement again by itself when these change, so they need never be put back. */
const NAME_RESOLUTION_SETTINGS: readonly string[] = ['search_path', ...IDENTITY_SETTINGS];

/** The settings that bear on a Parse and that a server never reports. */
export const UNREPORTED_CONTEXT: readonly string[] = [
  'array_nulls',
  'backslash_quote',
  'lc_monetary',
  'timezone_abbreviations',
  'transform_null_equals',
  'xmloption',
];

/**
 * The settings that fix a statement's meaning when it is parsed. What the server reports is preferred,
 * since that is current even inside a transaction. A setting that is absent has its default.
 */
export function parseContext(settings: Settings, reported: Settings): Settings {
  return contexts.get(settings, reported);
}

const contexts = new PairMemo((settings, reported) => {
  const all = [...settings, ...Array.from(reported, ([name, value]) => [foldName(name), value] as const)];
  const relevant = [...PARSE_CONTEXT_SETTINGS, ...NAME_RESOLUTION_SETTINGS];
  return Settings.of(all.filter(([name]) => relevant.includes(name)));
});

export interface TemporarySettings {
  readonly enter: string;
  readonly leave: string;
}

/**
 * Two statements between which a Parse sees `wanted`. They work in any transaction and leave it as it was,
 * for they change local values only. `current` is undefined when it is not known. `baseline` has what
 * connect_query set, which a session has unless it says otherwise.
 */
export function temporarySettings(
  wanted: Settings,
  current: Settings | undefined,
  baseline: Settings,
): TemporarySettings | undefined {
  const names = [...PARSE_CONTEXT_SETTINGS].filter(
    (name) => !current || current.get(name) !== wanted.get(name),
  );
  if (names.length === 0) return undefined;
  const assign = (name: string, value: string): string => `pg_catalog.set_config('${name}', ${value}, true)`;
  const copy = (from: string, to: string): string => assign(to, `pg_catalog.current_setting('${from}')`);
  const enter = names.flatMap((name) => [
    copy(name, `pgtether_saved.${name}`),
    assign(name, literal(wanted.get(name) ?? baseline.get(name) ?? null)),
  ]);
  const leave = names.map((name) => copy(`pgtether_saved.${name}`, name));
  return { enter: `SELECT ${enter.join(', ')}`, leave: `SELECT ${leave.join(', ')}` };
}
