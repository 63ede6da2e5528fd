import type { Catalog } from '../../pool/catalog.js';
import { MAX_GUESSED_TEXT_BYTES } from '../../session/dirty-flags.js';
import type { Session } from '../../session/session.js';
import { type Analysis, Effect, type UnseenState } from '../../sql/analysis.js';
import { foldName } from '../../sql/setting-names.js';
import { shapeOfArguments } from '../../sql/shapes.js';
import type { Frame } from '../../wire/frame.js';
import { HEADER_BYTES } from '../../wire/protocol.js';

/** What a further function can do counts as done when it is created. */
const MAX_OWN_FUNCTIONS = 100;

/** A name before a parenthesis, unless it is being created or dropped. A trigger's EXECUTE FUNCTION counts. */
const CALL =
  /(?<![\w$\x80-\xff])([\w$\x80-\xff]+)"?\s*\((?<!(?:create|replace|alter|drop|on)\s+(?:function|procedure)\s+(?:if exists\s+)?[\w$."\x80-\xff]+\s*\()/g;

/** The beginning of a Query or a Bind, and of the statement that is bound. */
export function textsSent({ bytes, start, end }: Frame, boundText: string | undefined): string[] {
  const from = start + HEADER_BYTES;
  const message = bytes.toString('latin1', from, Math.min(end, from + MAX_GUESSED_TEXT_BYTES));
  return [message, boundText?.slice(0, MAX_GUESSED_TEXT_BYTES) ?? ''];
}

/** Notes the state that no probe would find, and that must therefore be told from what a client sends. */
export class UnseenStateFinder {
  /** The catalog cache has no temp function, and has any other only once it is committed. */
  private ownFunctions: Map<string, UnseenState> | undefined;

  note(session: Session, state: UnseenState): void {
    session.unnamedSettings ||= state.computesSettingName;
    session.held |= state.effects & Effect.Indelible;
  }

  /** `texts` are what was sent for a statement that reaches code which cannot be read. */
  search(
    session: Session,
    catalog: Pick<Catalog, 'analyze'>,
    analysis: Analysis,
    texts: readonly string[],
  ): void {
    const { createdFunctions, runsComputedSql } = analysis;
    for (const [name, state] of createdFunctions) {
      this.ownFunctions ??= new Map();
      if (this.ownFunctions.size < MAX_OWN_FUNCTIONS) this.ownFunctions.set(name, state);
      else this.note(session, state);
    }
    for (const text of texts) {
      if (runsComputedSql) this.note(session, catalog.analyze(shapeOfArguments(text)));
      if (this.ownFunctions === undefined) continue;
      for (const [, name = ''] of foldName(text).matchAll(CALL)) {
        const state = this.ownFunctions.get(name);
        if (state !== undefined) this.note(session, state);
      }
    }
  }
}
