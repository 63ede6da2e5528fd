import { type Row, readDataRow, readRowDescription } from '../../wire/backend.js';
import type { Frame } from '../../wire/frame.js';
import { Backend, toText } from '../../wire/protocol.js';
import { CommandError } from '../script/command-error.js';
import type { Statement } from '../script/script.js';
import type { Variables } from '../script/variables.js';

interface Result {
  readonly columns: readonly string[];
  count: number;
  last: Row;
}

/** What `\gset` or `\aset` keeps of the results of one command: the last row of each. */
export class Capture {
  private readonly results: Result[] = [];
  private current: Result | undefined;

  constructor(private readonly request: NonNullable<Statement['capture']>) {}

  read(frame: Frame): void {
    if (frame.type === Backend.RowDescription) {
      this.current = { columns: readRowDescription(frame).map(({ name }) => name), count: 0, last: [] };
    } else if (frame.type === Backend.DataRow && this.current !== undefined) {
      this.current.count++;
      this.current.last = readDataRow(frame);
    } else if (frame.type === Backend.CommandComplete || frame.type === Backend.EmptyQueryResponse) {
      this.results.push(this.current ?? { columns: [], count: 0, last: [] });
      this.current = undefined;
    }
  }

  storeIn(variables: Variables): void {
    const { kind, prefix } = this.request;
    for (const { columns, count, last } of kind === 'gset' ? this.results.slice(-1) : this.results) {
      if (kind === 'gset' && count !== 1) throw new CommandError(`expected one row, got ${count}`);
      for (const [at, value] of last.entries()) variables.set(prefix + columns[at], toText(value ?? ''));
    }
  }
}
