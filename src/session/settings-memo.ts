import type { Settings } from './settings.js';

/** A power of two. */
const MEMO_SLOTS = 256;
/** Larger sets are not remembered. */
const MAX_MEMO_KEY_BYTES = 2_048;

interface Slot<Value> {
  readonly first: Settings;
  readonly second: Settings;
  readonly value: Value;
}

/** Remembers what follows from two sets of settings, which for most new clients are those of an earlier one. */
export class PairMemo<Value> {
  private readonly slots = new Array<Slot<Value> | undefined>(MEMO_SLOTS).fill(undefined);

  constructor(private readonly compute: (first: Settings, second: Settings) => Value) {}

  get(first: Settings, second: Settings): Value {
    const at = (31 * first.serial + second.serial) & (MEMO_SLOTS - 1);
    const slot = this.slots[at];
    if (slot?.first === first && slot.second === second) return slot.value;
    const value = this.compute(first, second);
    if (first.key.length + second.key.length <= MAX_MEMO_KEY_BYTES) this.slots[at] = { first, second, value };
    return value;
  }
}
