/** A set is interned for as long as anything has it, so no flood of other sets can part a client from its servers. */
const interned = new Map<string, WeakRef<Settings>>();
const unused = new FinalizationRegistry<string>((key) => {
  if (interned.get(key)?.deref() === undefined) interned.delete(key);
});
let made = 0;

/**
 * An immutable set of settings, as byte strings. Equal sets are interned, so `===` says that a server is
 * set up for a client.
 */
export class Settings implements Iterable<[string, string]> {
  static readonly NONE = new Settings(new Map(), '');
  /** Small and seldom shared, for a table to hash by. */
  readonly serial = made++ & 0xffff;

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
    let settings = interned.get(key)?.deref();
    if (settings === undefined) {
      settings = new Settings(values, key);
      interned.set(key, new WeakRef(settings));
      unused.register(settings, key);
    }
    return settings;
  }

  static fromKey(key: string): Settings {
    const known = interned.get(key)?.deref();
    if (known !== undefined) return known;
    return Settings.of(
      Array.from(key.matchAll(/([^\0]*)\0([^\0]*)\0/g), ([, name = '', value = '']) => [name, value]),
    );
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
