import { readRowDescription } from '../wire/backend.js';
import type { Frame } from '../wire/frame.js';
import { type Parsers, RowReader } from './rows.js';

/** The reader of a longer description is not kept. */
const MAX_KEPT_DESCRIPTION_BYTES = 64 * 1024;

/** The readers that one connection used last. Each is found by the very bytes of its RowDescription, so none is stale. */
export class RowReaders {
  /** In the order of their last use. */
  private readonly kept = new Map<string, RowReader>();

  constructor(
    private readonly parsers: Parsers,
    private readonly maxKept: number,
  ) {}

  /** A statement's own `parsers` win over the connection's. */
  of(description: Frame, parsers: Parsers | undefined): RowReader {
    if (parsers !== undefined || description.unread > MAX_KEPT_DESCRIPTION_BYTES)
      return new RowReader(readRowDescription(description), { ...this.parsers, ...parsers });
    const { kept } = this;
    const key = description.take(description.unread);
    const reader = kept.get(key) ?? new RowReader(readRowDescription(description.rewind()), this.parsers);
    kept.delete(key);
    kept.set(key, reader);
    if (kept.size > this.maxKept) kept.delete(kept.keys().next().value as string);
    return reader;
  }
}
