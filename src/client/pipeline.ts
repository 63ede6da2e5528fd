import { writeBind, writeFlush, writeSync } from '../wire/frontend.js';
import { ClientError, DatabaseError, UsageError } from './errors.js';
import { type Context, Execution, type Result, type Row, type RowOptions } from './execution.js';
import { type Query, sql, toParameters } from './values.js';

function ignore(): void {}

/** Promises of a pipeline are made long before they are awaited. A rejection in between must not end the process. */
function unhurried<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore);
  return promise;
}

/** The first error of the statements between two Syncs. */
interface Segment {
  failure?: ClientError;
}

/**
 * Pipeline mode, with libpq's meaning. Statements are queued, and leave at a flush or when 64 kB have gathered. Those
 * between two Syncs are one implicit transaction, unless they have a BEGIN of their own.
 */
export class Pipeline {
  private segment: Segment | undefined;
  private ended = false;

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
    const text = typeof query === 'string' ? query : query.text;
    const parameters = toParameters(values ?? (typeof query === 'string' ? undefined : query.values) ?? []);
    const segment = this.segment ?? {};
    let resolve: (result: Result<R>) => void = ignore;
    let reject: (error: unknown) => void = ignore;
    const result = new Promise<Result<R>>((...settlers) => {
      [resolve, reject] = settlers;
    });
    const fail = (error: unknown): void => {
      // What a parser throws does not keep the segment from committing.
      if (error instanceof ClientError) segment.failure ??= error;
      unhurried(result);
      reject(error);
    };
    new Execution(this.context, text, parameters, options, false, resolve, fail).send(
      this.segment === undefined,
    );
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
    const done = new Promise<void>((resolve, reject) => {
      writeSync(conversation.out);
      conversation.expect({
        synced: true,
        onReply: () => false,
        onError(error: ClientError): void {
          error.safeToRetry = error instanceof DatabaseError;
          segment.failure ??= error;
        },
        onEnd: () => (segment.failure === undefined ? resolve() : reject(segment.failure)),
      });
    });
    return unhurried(done);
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
    const pipeline = new Pipeline(context);
    try {
      const value = await use(pipeline);
      const last = pipeline.segment && pipeline.sync();
      pipeline.ended = true;
      await last;
      return value;
    } finally {
      if (pipeline.segment !== undefined) pipeline.abandon();
      pipeline.ended = true;
      context.conversation.flush();
      await context.conversation.idle();
    }
  }

  /** Half of what was meant must not commit, so the server is made to fail before the Sync. */
  private abandon(): void {
    writeBind(this.context.conversation.out, '', 'the pipeline was abandoned');
    void this.sendSync();
  }

  private checkUsable(): void {
    if (this.ended) throw new UsageError('this pipeline has ended');
  }
}
