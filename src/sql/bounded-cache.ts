/**
 * A cache limited in entries and in the total length of its keys.
 *
 * It keeps two generations and forgets the older whenever the younger is full. So a hit on an entry in
 * use is one lookup with no bookkeeping, and a flood of one-off keys cannot push such an entry out.
 */
export class BoundedCache<Value> {
  private young = new Map<string, Value>();
  private old = new Map<string, Value>();
  private youngKeyBytes = 0;

  constructor(
    private readonly maxEntries: number,
    private readonly maxKeyBytes: number,
  ) {}

  get(key: string): Value | undefined {
    return this.young.get(key) ?? this.promote(key);
  }

  set(key: string, value: Value): void {
    if (this.young.size >= this.maxEntries / 2 || this.youngKeyBytes + key.length > this.maxKeyBytes / 2) {
      this.old = this.young;
      this.young = new Map();
      this.youngKeyBytes = 0;
    }
    this.young.set(key, value);
    this.youngKeyBytes += key.length;
  }

  private promote(key: string): Value | undefined {
    const value = this.old.get(key);
    if (value !== undefined) this.set(key, value);
    return value;
  }
}
