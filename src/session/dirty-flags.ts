import { ANY_EFFECT, type Analysis, Effect, type Effects } from '../sql/analysis.js';
import { foldName } from '../sql/setting-names.js';
import { detached } from '../wire/protocol.js';

/** Further names are not asked about one by one, and so count as computed. */
const MAX_SETTING_NAMES = 1_000;
const MAX_SETTING_NAME_BYTES = 1_000;
const MAX_GUESSES = 100;
export const MAX_GUESSED_TEXT_BYTES = 8 * 1024;
const DOTTED_WORD = /\b[a-z_]\w{0,62}(?:\.[a-z_]\w{0,62}){1,4}/gi;

/** The kinds of state that stay behind on a server, and so pin. */
export const PINNING: Effects =
  Effect.TempObjects | Effect.HeldCursors | Effect.SqlPrepared | Effect.Listen | Effect.AdvisoryLocks;

export interface DirtyRecord
  extends Pick<DirtyFlags, 'effects' | 'otherSettings' | 'resets' | 'failures' | 'namesDropped'> {
  readonly names: readonly string[] | undefined;
  readonly guesses: readonly string[] | undefined;
}

/** What a client's statements may have done to its session since its facts were last learned. */
export class DirtyFlags {
  effects: Effects = 0;
  /** Whether settings other than the named ones may have changed. */
  otherSettings = false;
  /** Whether some setting may have been reset. */
  resets = false;
  /** Whether a statement failed, so that a named setting need not have been set at all. */
  failures = false;
  /** Whether a name was given that no probe will ask about. */
  namesDropped = false;
  private names: Set<string> | undefined;
  private guesses: Set<string> | undefined;

  /** Dotted words that were sent along with unreadable code. Some may name custom settings. */
  get guessedNames(): Iterable<string> {
    return this.guesses ?? [];
  }

  get settingNames(): Iterable<string> {
    return this.names ?? [];
  }

  get namesSettings(): boolean {
    return this.names !== undefined;
  }

  add(analysis: Analysis, effects: Effects): void {
    this.effects |= effects & (PINNING | Effect.Settings);
    if ((effects & Effect.Settings) === 0) return;
    this.otherSettings ||= analysis.otherSettings;
    this.resets ||= analysis.resetsSettings;
    for (const name of analysis.settingNames) this.addSettingName(name);
  }

  /** Takes a name as a client sent it, or undefined for one that could not be read. */
  addSettingName(name: string | undefined): void {
    this.names ??= new Set();
    if (name === undefined || name.includes('\0')) {
      this.otherSettings = true;
      return;
    }
    const folded = foldName(name);
    const room = this.names.size < MAX_SETTING_NAMES || this.names.has(folded);
    if (room && name.length <= MAX_SETTING_NAME_BYTES) this.names.add(detached(folded));
    else this.otherSettings = this.namesDropped = true;
  }

  guessNames(text: string): void {
    for (const [word] of text.slice(0, MAX_GUESSED_TEXT_BYTES).matchAll(DOTTED_WORD)) {
      this.guesses ??= new Set();
      if (this.guesses.size < MAX_GUESSES) this.guesses.add(detached(foldName(word)));
    }
  }

  addEverything(): void {
    this.effects = ANY_EFFECT & (PINNING | Effect.Settings);
    this.otherSettings = this.resets = true;
  }

  record(): DirtyRecord {
    return { ...this, names: this.names && [...this.names], guesses: this.guesses && [...this.guesses] };
  }

  restore({ names, guesses, ...flags }: DirtyRecord): void {
    Object.assign(this, flags, { names: names && new Set(names), guesses: guesses && new Set(guesses) });
  }

  /** Forgets the kinds whose facts are now known. */
  clear(kinds: Effects): void {
    this.effects &= ~kinds;
    if ((kinds & Effect.Settings) === 0) return;
    this.otherSettings = this.resets = this.failures = this.namesDropped = false;
    this.names = this.guesses = undefined;
  }
}
