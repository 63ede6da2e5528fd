import type { SharedStatement } from '../../server/statements.js';
import { rowTypeOf } from '../../session/row-types.js';
import { readRowType } from '../../wire/backend.js';
import type { Frame } from '../../wire/frame.js';
import { Backend } from '../../wire/protocol.js';
import type { Read } from '../read.js';

/** One statement that was sent for a read, and how to tell its client's reply from what the server says. */
export class BatchEntry {
  /** How many messages at the start of the reply answer the pooler, not the client. */
  hidden = 0;
  /** Whether the client's Parse was that of the read before, so that its ParseComplete must be made up. */
  sharesParse = false;
  /** A shared statement that it parses, until the server has confirmed that. */
  parsing: { readonly key: string; readonly shared: SharedStatement } | undefined = undefined;
  /** Whether it is the guard of a joined text, all of which the server cuts and parses before it runs any. */
  opensText = false;
  endsSegment = false;
  /** Where its reply ends among those that have been kept. */
  replyEnd = 0;

  /** The pooler's own statements have no read. One that gives a read its settings is `onBehalfOf` that. */
  constructor(
    readonly read: Read | undefined,
    readonly onBehalfOf: Read | undefined = read,
  ) {}

  /** 'altered' says that the server describes the client's statement otherwise than the client knows it. */
  classify(frame: Frame): 'reply' | 'hidden' | 'altered' {
    const { read, parsing } = this;
    if (this.hidden === 0) {
      if (frame.type === Backend.RowDescription && read?.parsesUnnamed)
        read.rowType = rowTypeOf(read.shape, frame);
      return 'reply';
    }
    this.hidden--;
    if (parsing === undefined || this.hidden > 0) return 'hidden';
    this.parsing = undefined;
    if (read === undefined) return 'hidden';
    parsing.shared.altered =
      frame.type !== Backend.RowDescription || readRowType(frame) !== read.statement?.rowType;
    return parsing.shared.altered ? 'altered' : 'hidden';
  }
}
