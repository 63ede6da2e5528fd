/**
 * Which temp objects, cursors, prepared statements, channels and locks a statement makes or removes.
 *
 * It reads the text that people are shown, which has neither literals nor comments, and serves only to tell them which
 * statement pins a client. Whether one is pinned is for the server to say.
 */

import { Effect, type Effects } from './analysis.js';
import { foldName } from './setting-names.js';

export interface StateChange {
  readonly kind: Effects;
  readonly verb: 'make' | 'remove' | 'clear';
  /** An advisory lock has none, since its key is a literal. */
  readonly name: string | undefined;
}

const NAME = String.raw`(?:"(?:[^"]|"")*"|[\w$\P{ASCII}]+)`;
const QUALIFIED = String.raw`(?:${NAME} ?\. ?)*${NAME}`;
const TEMP = '(?:global |local )?temp(?:orary)?';
const RELATION = '(?:table|(?:recursive )?view|sequence)';
const OUTLASTS_COMMIT = '(?!.* on commit drop)';
const LAST_PARTS = new RegExp(`${NAME}(?= ?(?:,|$))`, 'gu');
const STATEMENTS = /(?:"[^"]*"|[^;"])+/g;

/** Within one statement, each pattern is looked for in turn. Its group has the names. */
const FORMS = (
  [
    [
      'make',
      Effect.TempObjects,
      `^${OUTLASTS_COMMIT}create (?:or replace )?${TEMP} ${RELATION} (?:if not exists )?(${QUALIFIED})`,
    ],
    ['make', Effect.TempObjects, String.raw`^${OUTLASTS_COMMIT}create [a-z ]+ pg_temp ?\. ?(${NAME})`],
    ['make', Effect.TempObjects, `^(?:select|with) .* into ${TEMP} (?:table )?(${QUALIFIED})`],
    ['remove', Effect.TempObjects, `^drop [a-z]+ (?:if exists )?(${QUALIFIED}(?: ?, ?${QUALIFIED})*)`],
    ['clear', Effect.TempObjects, '^discard temp'],
    ['make', Effect.HeldCursors, `^declare (${NAME}) [a-z ]*cursor with hold`],
    ['clear', Effect.HeldCursors, '^close all$'],
    ['remove', Effect.HeldCursors, `^close (?!all$)(${NAME})`],
    ['make', Effect.SqlPrepared, `^prepare (?!transaction [?])(${NAME})`],
    ['clear', Effect.SqlPrepared, '^deallocate (?:prepare )?all$'],
    ['remove', Effect.SqlPrepared, `^deallocate (?:prepare )?(?!all$)(${NAME})$`],
    ['make', Effect.Listen, `^listen (${NAME})`],
    ['clear', Effect.Listen, '^unlisten ?[*]'],
    ['remove', Effect.Listen, `^unlisten (${NAME})`],
    ['make', Effect.AdvisoryLocks, String.raw`\bpg_(?:try_)?advisory_lock(?:_shared)? ?\(`],
    ['remove', Effect.AdvisoryLocks, String.raw`\bpg_advisory_unlock(?:_shared)? ?\(`],
    ['clear', Effect.AdvisoryLocks, String.raw`\bpg_advisory_unlock_all ?\(`],
  ] as const
).map(([verb, kind, source]) => ({ verb, kind, pattern: new RegExp(source, 'giu') }));

export function stateChanges(text: string): StateChange[] {
  return (text.match(STATEMENTS) ?? []).flatMap((statement) =>
    FORMS.flatMap(({ verb, kind, pattern }) =>
      [...statement.trim().matchAll(pattern)].flatMap(([, names]) =>
        (names?.match(LAST_PARTS)?.map(unquote) ?? [undefined]).map((name) => ({ kind, verb, name })),
      ),
    ),
  );
}

/** Whether its last statement undoes the whole transaction. */
export function endsInRollback(text: string): boolean {
  return /(?:^|;) ?(?:rollback|abort)(?: work| transaction)? ?;?$/i.test(text);
}

function unquote(name: string): string {
  return name.startsWith('"') ? name.slice(1, -1).replaceAll('""', '"') : foldName(name);
}
