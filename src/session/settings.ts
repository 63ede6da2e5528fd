/** When more distinct sets than this are in use, equal sets may be distinct objects, which costs a round trip. */
const MAX_INTERNED_SETS = 10_000;
const MAX_INTERNED_BYTES = 8 * 1024 * 1024;

const interned = new Map<string, Settings>();
let internedBytes = 0;

/**
 * An immutable set of settings, as byte strings. Equal sets are interned, so `===` says that a server is
 * set up for a client. Two objects may yet be equal; nothing but speed depends on their being the same.
 */
export class Settings implements Iterable<[string, string]> {
  static readonly NONE = new Settings(new Map(), '');

  private constructor(
    private readonly values: ReadonlyMap<string, string>,
    /** Equal for equal sets. */
    readonly key: string,
  ) {}

  /** Of two entries with one name, the later counts. */
  static of(entries: Iterable<readonly [string, string]>): Settings {
    const values = new Map(entries);
    if (values.size === 0) return Settings.NONE;
    const pairs = Array.from(values, ([name, value]) => `${name}\0${value}\0`);
    const key = pairs.sort().join('');
    let settings = interned.get(key);
    if (settings === undefined) {
      if (interned.size >= MAX_INTERNED_SETS || internedBytes >= MAX_INTERNED_BYTES) {
        interned.clear();
        internedBytes = 0;
      }
      settings = new Settings(values, key);
      interned.set(key, settings);
      internedBytes += key.length;
    }
    return settings;
  }

  get size(): number {
    return this.values.size;
  }

  get(name: string): string | undefined {
    return this.values.get(name);
  }

  has(name: string): boolean {
    return this.values.has(name);
  }

  names(): Iterable<string> {
    return this.values.keys();
  }

  with(name: string, value: string): Settings {
    return this.get(name) === value ? this : Settings.of([...this, [name, value]]);
  }

  without(name: string): Settings {
    return this.has(name) ? Settings.of([...this].filter(([other]) => other !== name)) : this;
  }

  [Symbol.iterator](): Iterator<[string, string]> {
    return this.values.entries();
  }
}

/** The settings that say who the session is. RESET ALL leaves them alone. They are set in this order. */
export const IDENTITY_SETTINGS: readonly string[] = ['session_authorization', 'role'];
