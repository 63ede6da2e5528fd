import { writeFlush, writeSync } from '../wire/frontend.js';
import { Status } from '../wire/protocol.js';
import { ClientError, DatabaseError, UsageError } from './errors.js';
import { runScript, writeFailure } from './exchanges.js';
import { type Context, Execution, type Result, type Row, type RowOptions } from './execution.js';
import { isAtomic } from './sql-text.js';
import { type Query, sql, unpack } from './values.js';

function ignore(): void {}

/** Promises of a pipeline are made long before they are awaited. A rejection in between must not end the process. */
function unhurried<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore);
  return promise;
}

/** The promise of a Sync. It knows whether the program has asked for its outcome, as `await` does through `then`. */
class SyncPromise<T = void> extends Promise<T> {
  static override readonly [Symbol.species] = Promise;
  awaited = false;

  // biome-ignore lint/suspicious/noThenProperty: this is a promise
  override then<A = T, B = never>(
    onFulfilled?: ((value: T) => A | PromiseLike<A>) | null,
    onRejected?: ((error: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.awaited = true;
    return super.then(onFulfilled, onRejected);
  }

  /** Keeps a rejection from ending the process, and does not count as awaiting it. */
  onFailure(listener: () => void): void {
    super.then(undefined, listener);
  }

  /** Leaves a rejection unhandled after all, unless the program has awaited it by now. */
  expose(): void {
    if (!this.awaited) void super.then();
  }
}

/** The statements between two Syncs. */
interface Segment {
  /** Their first error. */
  failure?: ClientError;
  /** Whether one of them has committed something by itself, so that they cannot just be run again. */
  committed?: boolean;
}

/**
 * Pipeline mode, with libpq's meaning. Statements are queued, and leave at a flush or when 64 kB have gathered. Those
 * between two Syncs are one implicit transaction, unless they have a BEGIN of their own.
 */
export class Pipeline {
  private segment: Segment | undefined;
  private ended = false;
  /** The Syncs that failed before anything had awaited them. */
  private readonly unnoticed: SyncPromise[] = [];

  constructor(private readonly context: Context) {}

  /**
   * Queues a statement. Its result comes when the server has run it, which is before its transaction commits. After an
   * error, the rest up to the next Sync fail with `PipelineAbortedError`. A statement that cannot be sent throws at once.
   */
  query<R = Row>(
    query: string | Query,
    values?: readonly unknown[],
    options: RowOptions = {},
  ): Promise<Result<R>> {
    this.checkUsable();
    const [text, parameters] = unpack(query, values);
    const segment = this.segment ?? {};
    let resolve: (result: Result<R>) => void = ignore;
    let reject: (error: unknown) => void = ignore;
    const result = new Promise<Result<R>>((...settlers) => {
      [resolve, reject] = settlers;
    });
    const succeed = (outcome: Result<R>): void => {
      const { rowCount, command } = outcome;
      segment.committed ||=
        rowCount === undefined && (/^(?:COMMIT|PREPARE T)/.test(command) || !isAtomic(text));
      resolve(outcome);
    };
    const fail = (error: unknown): void => {
      // What a parser throws does not keep the segment from committing.
      if (error instanceof ClientError) {
        segment.failure ??= error;
        error.safeToRetry &&= !segment.committed && segment.failure.safeToRetry;
      }
      unhurried(result);
      reject(error);
    };
    new Execution(this.context, text, parameters, options, false, succeed, fail).send();
    this.segment = segment;
    return result;
  }

  sql<R = Row>(strings: TemplateStringsArray, ...values: unknown[]): Promise<Result<R>> {
    return this.query(sql(strings, ...values));
  }

  /** Queues a Sync, and does not flush. Rejects with the first error since the last one, which may be the commit's. */
  sendSync(): Promise<void> {
    this.checkUsable();
    const { conversation } = this.context;
    const segment = this.segment ?? {};
    this.segment = undefined;
    const done: SyncPromise = new SyncPromise((resolve, reject) => {
      writeSync(conversation.out);
      conversation.expect({
        synced: true,
        onReply: () => false,
        onError(error: ClientError): void {
          error.safeToRetry = error instanceof DatabaseError && !segment.committed;
          segment.failure ??= error;
        },
        onEnd: () => (segment.failure === undefined ? resolve() : reject(segment.failure)),
      });
    });
    done.onFailure(() => done.awaited || this.unnoticed.push(done));
    return done;
  }

  /** `sendSync`, then `flush`. */
  sync(): Promise<void> {
    const done = this.sendSync();
    this.context.conversation.flush();
    return done;
  }

  /** Queues a request that the server send the results it has so far, without ending the transaction. */
  sendFlushRequest(): void {
    this.checkUsable();
    writeFlush(this.context.conversation.out);
  }

  /** Sends what is queued. Resolves when the system has taken it, which a long pipeline should wait for now and then. */
  flush(): Promise<void> {
    this.checkUsable();
    return new Promise((resolve) => this.context.conversation.flush(resolve));
  }

  /** Runs `use` on a connection that nothing else is using. Statements that it leaves without a Sync get one. */
  static async run<T>(context: Context, use: (pipeline: Pipeline) => T | Promise<T>): Promise<T> {
    const { conversation } = context;
    const pipeline = new Pipeline(context);
    const outside = conversation.status === Status.Idle;
    const end = (): Promise<void> => {
      pipeline.ended = true;
      conversation.flush();
      return conversation.idle();
    };
    try {
      const value = await use(pipeline);
      const last = pipeline.segment && pipeline.sendSync();
      await end();
      await last;
      // The callback may have returned its promises, so the caller gets its turn to await them first.
      for (const sync of pipeline.unnoticed) setImmediate(() => sync.expose());
      return value;
    } catch (error) {
      if (pipeline.segment !== undefined) pipeline.abandon();
      await end();
      // Later statements must not slip into a transaction that no one is going to commit.
      if (outside && conversation.status !== Status.Idle)
        await runScript(context, 'ROLLBACK', {}).catch(ignore);
      throw error;
    }
  }

  /** Half of what was meant must not commit, so the server is made to fail before the Sync. */
  private abandon(): void {
    writeFailure(this.context.conversation);
    void this.sendSync();
  }

  private checkUsable(): void {
    if (this.ended) throw new UsageError('this pipeline has ended');
  }
}
