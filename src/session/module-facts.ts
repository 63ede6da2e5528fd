import { Effect, type Effects } from '../sql/analysis.js';
import { foldName } from '../sql/setting-names.js';
import type { Frame } from '../wire/frame.js';
import { type Lsn, parseLsn } from '../wire/lsn.js';
import { ProtocolError, Status } from '../wire/protocol.js';
import {
  type Deallocations,
  parseDeallocations,
  parseSettingEntries,
  readRichPairs,
  type SettingEntry,
} from '../wire/rich.js';
import { PINNING } from './dirty-flags.js';
import { type Origin, portable, withoutOriginalIdentity } from './origin.js';
import type { SessionState } from './session-state.js';
import type { Settings } from './settings.js';

/** The keys that tell of state which a session holds. */
export const HELD_KEYS = {
  T: Effect.TempObjects,
  H: Effect.HeldCursors,
  S: Effect.SqlPrepared,
  N: Effect.Listen,
  A: Effect.AdvisoryLocks,
  X: Effect.Indelible,
} as const;

/** Two bits that no effect has. */
const TEMP_SCHEMA = 1 << 20;
const TWO_PHASE = 1 << 21;

const FLAGS = new Int32Array(256);
for (const [key, bit] of Object.entries({
  ...HELD_KEYS,
  Q: Effect.SequenceWrite,
  M: TEMP_SCHEMA,
  P: TWO_PHASE,
})) {
  FLAGS[key.charCodeAt(0)] = bit;
}

const ONE = 0x31;
const POSITION_KEY = 0x4c;
const COMMIT_KEY = 0x43;
const NO_PAIRS: ReadonlyMap<string, string> = new Map();

/** The text of a position, which is kept as it came and read only when someone asks. */
class PositionText {
  private readonly text = Buffer.alloc('FFFFFFFF/FFFFFFFF'.length);
  private size = 0;

  get lsn(): Lsn {
    return parseLsn(this.text.toString('latin1', 0, this.size)) ?? 0n;
  }

  /** Returns whether it differs from the last. */
  update(bytes: Buffer, at: number, size: number): boolean {
    const { text } = this;
    if (size > text.length) throw new ProtocolError('invalid position in ReadyForQuery');
    let difference = size ^ this.size;
    for (let i = 0; i < size; i++) {
      difference |= (text[i] as number) ^ (bytes[at + i] as number);
      text[i] = bytes[at + i] as number;
    }
    this.size = size;
    return difference !== 0;
  }
}

/** What the module on one server connection has said. The usual message is read without allocating. */
export class ModuleFacts {
  /** Whether the backend's settings have changed since this was last cleared. */
  settingsChanged = false;
  /** Whether a writing commit came just before the last message. */
  committed = false;
  /** What SQL deallocated just before it. */
  deallocations: Deallocations | undefined;
  /** Its pairs from other modules. */
  others = NO_PAIRS;
  readonly position = new PositionText();
  readonly commit = new PositionText();
  private flags = 0;
  private settings: readonly SettingEntry[] = [];
  private expected: Settings | undefined = undefined;

  /** The kinds of state that were on the server at its last idle moment, settings aside. */
  get held(): Effects {
    return this.flags & (PINNING | Effect.Indelible);
  }

  get tempSchema(): boolean {
    return (this.flags & TEMP_SCHEMA) !== 0;
  }

  /** Whether currval or lastval may have something to return. */
  get sequences(): boolean {
    return (this.flags & Effect.SequenceWrite) !== 0;
  }

  /** Whether statements that began on a free server have made any state there, or removed some of the pooler's. */
  get leftSomething(): boolean {
    return this.held !== 0 || this.settingsChanged || this.deallocations !== undefined;
  }

  /** The pooler is making these the settings. At the next idle moment, only a difference from them is a change. */
  expect(settings: Settings): void {
    this.expected = settings;
  }

  /** Reads a ReadyForQuery from behind its status byte. */
  read(frame: Frame): void {
    const { bytes, position: first } = frame;
    let flags = 0;
    let unusual = false;
    this.committed = false;
    while (frame.unread > 0) {
      const keySize = frame.byte();
      const keyAt = frame.skip(keySize);
      const key = keySize === 1 ? (bytes[keyAt] as number) : 0;
      const size = frame.byte();
      const at = frame.skip(size);
      const flag = FLAGS[key] as number;
      if (flag !== 0) flags |= bytes[at] === ONE ? flag : 0;
      else if (key === POSITION_KEY) this.position.update(bytes, at, size);
      else if (key === COMMIT_KEY) this.committed = this.commit.update(bytes, at, size);
      else unusual = true;
    }
    this.flags = flags;
    this.deallocations = undefined;
    this.others = NO_PAIRS;
    frame.position = first;
    if (unusual) this.readUnusual(readRichPairs(frame));
    if (this.expected !== undefined && bytes[first - 1] === Status.Idle) this.compare(this.expected);
  }

  /** The facts of the session that has the server, which began with `startup`. */
  toFacts(startup: Settings, origin: Origin): SessionState {
    const { held, tempSchema } = this;
    const facts = { kinds: PINNING, held, tempSchema, settings: undefined, statementNames: undefined };
    if (!this.settingsChanged) return facts;

    const readable = this.settings.flatMap(({ name, value }) =>
      value === undefined ? [] : [[foldName(name), value] as const],
    );
    const settings = withoutOriginalIdentity(new Map(readable), origin);
    const restricted = this.settings.filter((entry) => entry.restricted).map(({ name }) => foldName(name));
    const stays = !portable(settings, restricted, startup, origin) || readable.length < this.settings.length;
    return {
      ...facts,
      kinds: PINNING | Effect.Settings,
      held: held | (stays ? Effect.Settings : 0),
      settings,
    };
  }

  /** If the client has changed them back, the module has seen no change, and its last list holds. */
  private compare(expected: Settings): void {
    this.expected = undefined;
    this.settingsChanged ||=
      this.settings.length !== expected.size ||
      this.settings.some(({ name, value }) => value === undefined || expected.get(foldName(name)) !== value);
  }

  private readUnusual(pairs: ReadonlyMap<string, string>): void {
    const [settings, deallocations] = [pairs.get('G'), pairs.get('D')];
    if (settings !== undefined) {
      this.settings = parseSettingEntries(settings);
      this.settingsChanged ||= this.expected === undefined;
    }
    if (deallocations !== undefined) this.deallocations = parseDeallocations(deallocations);
    this.others = new Map([...pairs].filter(([key]) => !/^[A-Z]$/.test(key)));
  }
}
