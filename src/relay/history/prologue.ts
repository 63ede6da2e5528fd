import type { Outcome } from '../../server/reply-queue.js';
import type { Server } from '../../server/server.js';
import type { Statement } from '../../session/statement.js';
import type { Shape } from '../../sql/analysis.js';
import type { ErrorResponse } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { NO_PARAMETER_TYPES } from '../../wire/frontend.js';
import { Frontend, HEADER_BYTES } from '../../wire/protocol.js';

/** A transaction with more than this before its first real statement cannot move. */
const MAX_STEPS = 64;
const MAX_STEP_BYTES = 16 * 1024;

interface Step {
  readonly segment: number;
  readonly text: string;
  readonly begins: boolean;
  /** For a Bind: its statement's parameter types, and all that follows its two names. */
  readonly bind: { readonly types: string; readonly rest: string } | undefined;
}

const NO_PARAMETERS: Step['bind'] = { types: NO_PARAMETER_TYPES, rest: '\0'.repeat(6) };

/** What a transaction has done while that is only to begin and to set local values, so that it can begin again elsewhere. */
export class Prologue {
  private steps: Step[] = [];
  /** The last segment in which anything else ran, and the first of the current transaction. */
  private boundSegment = -1;
  private firstSegment = 0;
  /** Whether the last step has been bound, and has yet to be executed. */
  private awaitsExecute = false;
  private early = false;

  get empty(): boolean {
    return this.steps.length === 0;
  }

  /** Whether the current transaction has done nothing but what is recorded. */
  get whole(): boolean {
    return this.boundSegment < this.firstSegment && !this.awaitsExecute;
  }

  /** Whether it is only a BEGIN that no server has seen. */
  get answeredEarly(): boolean {
    return this.steps.length === 1 && this.early;
  }

  get opensBlock(): boolean {
    return this.steps.some(({ begins }) => begins);
  }

  /** Segments are numbered for each server. The steps count as run in this one. */
  restart(segment: number): void {
    if (!this.empty) this.steps = this.steps.map((step) => ({ ...step, segment }));
    this.boundSegment = -1;
    this.firstSegment = 0;
    this.awaitsExecute = false;
  }

  clear(): void {
    if (!this.empty) this.steps = [];
  }

  /** The server has ended a transaction, and all segments before this one. What is `lasting` ties the next to it as well. */
  onIdle(segment: number, lasting: boolean): void {
    if (!lasting) this.firstSegment = segment;
    if (!this.empty) this.steps = this.steps.filter((step) => step.segment >= segment);
    this.awaitsExecute &&= !this.empty;
  }

  /** The pooler has answered a BEGIN for a client that has no server yet. */
  noteEarlyBegin(): void {
    this.steps = [{ segment: 0, text: 'BEGIN', begins: true, bind: NO_PARAMETERS }];
    this.early = true;
  }

  /** Takes a Query or FunctionCall, or a Bind with its statement. */
  note(frame: Frame, shape: Shape, statement: Statement | undefined, segment: number): void {
    const { bytes, start, end } = frame;
    const fits = shape.prologue && this.steps.length < MAX_STEPS && end - start <= MAX_STEP_BYTES;
    const begins = shape.controlsTransaction;
    if (fits && frame.type === Frontend.Query) {
      const text = bytes.toString('latin1', start + HEADER_BYTES, end - 1);
      this.steps.push({ segment, text, begins, bind: undefined });
    } else if (fits && statement?.text !== undefined && !this.awaitsExecute && frame.rewind().byte() === 0) {
      frame.skipString();
      const bind = { types: statement.parameterTypes, rest: frame.take(frame.unread) };
      this.steps.push({ segment, text: statement.text, begins, bind });
      this.awaitsExecute = true;
    } else {
      this.boundSegment = segment;
    }
  }

  onExecute(): void {
    this.awaitsExecute = false;
  }

  /** Sends the steps, with no Sync. The client has had their replies. Later segments wait until the last has succeeded. */
  send(server: Server, onFailed: (cause: ErrorResponse | undefined) => void): void {
    let cause: ErrorResponse | undefined;
    const onError = (error: ErrorResponse): ErrorResponse => {
      cause ??= error;
      return error;
    };
    this.early = false;
    for (const { text, bind } of this.steps) {
      const confirmation = server.journal.record(() => onFailed(cause));
      // A Query that has failed is settled as done.
      const onSettled = (outcome: Outcome): void => confirmation.onSettled?.(cause ? 'failed' : outcome);
      if (bind === undefined) {
        server.sendQuery(text, 'pooler', { onError, onSettled });
      } else {
        server.sendParse('', text, 'pooler', { onError }, bind.types);
        server.sendBind('', '', 'pooler', { onError }, bind.rest);
        server.sendExecute('', 'pooler', { onError, onSettled });
      }
    }
  }
}
