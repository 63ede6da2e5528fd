import { sendOwn } from '../../server/internal-query.js';
import type { ReplyHandler } from '../../server/reply-queue.js';
import type { Server } from '../../server/server.js';
import type { Statement } from '../../session/statement.js';
import type { Shape } from '../../sql/analysis.js';
import type { Begin } from '../../sql/begin.js';
import type { Frame } from '../../wire/frame.js';
import { NO_PARAMETER_TYPES } from '../../wire/frontend.js';
import { Frontend, HEADER_BYTES, Target } from '../../wire/protocol.js';

/** A transaction with more than this before its first real statement cannot move. */
const MAX_STEPS = 64;
const MAX_STEP_BYTES = 16 * 1024;

interface Step {
  segment: number;
  readonly text: string;
  readonly begins: boolean;
  /** For a Bind: its statement's parameter types, and all that follows its two names. Without that, it is only parsed. */
  readonly bind: { readonly types: string; readonly rest: string | undefined } | undefined;
  readonly locks?: DeferredStep['locks'];
}

/** One statement that a client has had its reply to, though its own server has not seen it. */
export interface DeferredStep {
  readonly text: string;
  readonly types: string;
  /** All that follows the two names of its Bind, if that has parameters. */
  readonly rest?: string | undefined;
  /**
   * For a query that is sent only for its locks and the snapshot, how far it must get. A Parse locks the tables that it
   * names, a plan their partitions, and a run what its functions read.
   */
  readonly locks?: 'parse' | 'plan' | 'run';
}

export const SNAPSHOT: DeferredStep = { text: 'SELECT', types: NO_PARAMETER_TYPES, locks: 'parse' };

const NO_PARAMETERS = { types: NO_PARAMETER_TYPES, rest: '\0'.repeat(6) };
/** These two stand for a statement that the pooler keeps prepared. */
const OWN_BIND: Step['bind'] = { ...NO_PARAMETERS };
const OWN_QUERY: Step['bind'] = { ...NO_PARAMETERS };
const NO_VALUES: readonly string[] = [];

/** What a transaction has done while that is only to begin and to set local values, so that it can begin again elsewhere. */
export class Prologue {
  /** The BEGIN that the pooler has answered, and when that was if the block has been lazy since. */
  begin: Begin | undefined = undefined;
  lazySinceMs: number | undefined = undefined;
  private steps: Step[] = [];
  /** The last segment in which anything else ran, and the first of the current transaction. */
  private boundSegment = -1;
  private firstSegment = 0;
  /** Whether the last step has been bound, and has yet to be executed. */
  private awaitsExecute = false;
  /** How many of the steps the pooler has answered, and how many there were when its server was granted. */
  private deferredSteps = 0;
  private restartedSteps = 0;

  get empty(): boolean {
    return this.steps.length === 0;
  }

  /** Whether the current transaction has done nothing but what is recorded. */
  get whole(): boolean {
    return this.boundSegment < this.firstSegment && !this.awaitsExecute;
  }

  get length(): number {
    return this.steps.length;
  }

  /** Whether the pooler has answered all of it. Each step is then one statement, and none needs a Query. */
  get deferred(): boolean {
    return this.deferredSteps > 0 && this.deferredSteps === this.steps.length;
  }

  get opensBlock(): boolean {
    return this.steps.some(({ begins }) => begins);
  }

  /** Segments are numbered for each server. The steps count as run in this one. */
  restart(segment: number): void {
    for (const step of this.steps) step.segment = segment;
    this.restartedSteps = this.steps.length;
    this.boundSegment = -1;
    this.firstSegment = 0;
    this.awaitsExecute = false;
  }

  clear(): void {
    if (!this.empty) this.steps = [];
    this.begin = this.lazySinceMs = undefined;
    this.deferredSteps = 0;
  }

  /** The server has ended a transaction, and all segments before this one. What is `lasting` ties the next to it as well. */
  onIdle(segment: number, lasting: boolean): void {
    if (!lasting) this.firstSegment = segment;
    if (!this.empty) this.steps = this.steps.filter((step) => step.segment >= segment);
    this.awaitsExecute &&= !this.empty;
    this.begin = this.lazySinceMs = undefined;
    this.deferredSteps = 0;
  }

  /** The pooler has answered a BEGIN for a client that has no server. `simple` says that it was a Query. */
  deferBegin(begin: Begin, simple: boolean): void {
    const { text } = begin;
    this.begin = begin;
    this.lazySinceMs = undefined;
    this.steps = [{ segment: 0, text, begins: true, bind: simple ? OWN_QUERY : OWN_BIND }];
    this.deferredSteps = 1;
  }

  /** The same for one statement that follows it. */
  defer(step: DeferredStep): void {
    this.steps.push(stepFor(step));
    this.deferredSteps++;
  }

  /** Takes back all that has been deferred behind the BEGIN. */
  undefer(): void {
    this.steps.length = this.deferredSteps = 1;
    this.lazySinceMs = undefined;
  }

  /** The step has failed that left so many unanswered. Returns whether it was only for locks, and now asks for fewer. */
  forgoLocks(unanswered: number): boolean {
    const at = this.restartedSteps - unanswered;
    const { text, bind, locks } = this.steps[at] ?? {};
    if (text === undefined || bind === undefined || locks === undefined || text === SNAPSHOT.text)
      return false;
    this.steps[at] = stepFor(locks === 'parse' ? SNAPSHOT : { text, types: bind.types, locks: 'parse' });
    return true;
  }

  /** Forgets what has been noted since `restart`, which the server has skipped. */
  rewind(): void {
    this.steps.length = this.restartedSteps;
    this.awaitsExecute = false;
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

  /** Sends the steps, with no Sync. The client has had their replies. `last` is the handler of each one's last request. */
  send(server: Server, last: ReplyHandler, others: ReplyHandler): void {
    for (const { text, bind, locks } of this.steps) {
      if (bind === undefined) {
        server.sendQuery(text, 'pooler', last);
      } else if (bind === OWN_BIND || bind === OWN_QUERY) {
        sendOwn(server, text, NO_VALUES, 'pooler', last, others);
        // A Query leaves no portal.
        if (bind === OWN_QUERY) server.sendClose(Target.Portal, '', 'pooler');
      } else if (bind.rest === undefined) {
        server.sendParse('', text, 'pooler', last, bind.types);
      } else {
        server.sendParse('', text, 'pooler', others, bind.types);
        server.sendBind('', '', 'pooler', others, bind.rest);
        if (locks === 'plan') server.sendClose(Target.Portal, '', 'pooler', last);
        else server.sendExecute('', 'pooler', last);
      }
    }
  }
}

function stepFor({ text, types, rest = NO_PARAMETERS.rest, locks }: DeferredStep): Step {
  return {
    segment: 0,
    text,
    begins: false,
    bind: { types, rest: locks === 'parse' ? undefined : rest },
    locks,
  };
}
