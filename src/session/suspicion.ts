import { ANY_EFFECT, type Analysis, Effect, type Effects } from '../sql/analysis.js';
import { foldName } from '../sql/setting-names.js';

/** Further names are not asked about one by one, and so count as computed. */
const MAX_SETTING_NAMES = 1_000;
const MAX_SETTING_NAME_BYTES = 1_000;

/** The kinds of state that stay behind on a server, and so pin. */
export const PINNING: Effects =
  Effect.TempObjects | Effect.HeldCursors | Effect.SqlPrepared | Effect.Listen | Effect.AdvisoryLocks;

/** What a client's statements may have done to its session since its facts were last learned. */
export class Suspicion {
  effects: Effects = 0;
  /** Whether settings other than the named ones may have changed. */
  otherSettings = false;
  /** Whether something failed or was reset, so that a named setting need not be set at all. */
  unsetPossible = false;
  private names: Set<string> | undefined;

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
    for (const name of analysis.settingNames) this.addSettingName(name);
  }

  /** Takes a name as a client sent it, or undefined for one that could not be read. */
  addSettingName(name: string | undefined): void {
    this.names ??= new Set();
    if (name === undefined || name.length > MAX_SETTING_NAME_BYTES || name.includes('\0'))
      this.otherSettings = true;
    else if (this.names.size >= MAX_SETTING_NAMES) this.otherSettings = true;
    else this.names.add(foldName(name));
  }

  addEverything(): void {
    this.effects = ANY_EFFECT & (PINNING | Effect.Settings);
    this.otherSettings = true;
  }

  /** Forgets the kinds whose facts are now known. */
  clear(kinds: Effects): void {
    this.effects &= ~kinds;
    if ((kinds & Effect.Settings) === 0) return;
    this.otherSettings = this.unsetPossible = false;
    this.names = undefined;
  }
}
