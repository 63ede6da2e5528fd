import type { Shape } from '../../sql/analysis.js';
import type { SharedCounters } from '../../stats/shared-counters.js';

/** A worker shows the others this many, which take the last of its words. */
const SHOWN = 7;
/** Stands for a statement that is not known. 0 is an empty word. */
const UNKNOWN = 1;

const hashes = new WeakMap<Shape, number>();

/** The statements with which a group's long holders began, on all workers. They are told by a hash of their text. */
export class LongShapes {
  private current = new Set<number>();
  private next = new Set<number>();

  constructor(
    private readonly counters: SharedCounters,
    private readonly firstWord: number,
  ) {}

  has(shape: Shape | undefined): boolean {
    const { counters, firstWord } = this;
    const hash = hashOf(shape);
    for (let worker = 0; worker < counters.workers; worker++)
      for (let at = 0; at < SHOWN; at++) if (counters.of(worker, firstWord + at) === hash) return true;
    return this.current.has(hash);
  }

  /** It counts from the next `publish` until the one after. */
  add(shape: Shape | undefined): void {
    this.next.add(hashOf(shape));
  }

  publish(): void {
    if (this.current.size + this.next.size === 0) return;
    [this.current, this.next] = [this.next, new Set()];
    const shown = [...this.current];
    for (let at = 0; at < SHOWN; at++) Atomics.store(this.counters.own, this.firstWord + at, shown[at] ?? 0);
  }
}

/** FNV-1a, made odd. */
function hashOf(shape: Shape | undefined): number {
  if (shape === undefined) return UNKNOWN;
  const hash =
    hashes.get(shape) ??
    Buffer.from(shape.describe()).reduce((sum, byte) => Math.imul(sum ^ byte, 0x01000193), 0) | 1;
  hashes.set(shape, hash);
  return hash;
}
