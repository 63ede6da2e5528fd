import { Status } from '../wire/protocol.js';
import { cancellable } from './cancel.js';
import { CopyFrom, CopyTo } from './copy.js';
import { DatabaseError, UsageError } from './errors.js';
import { parseStatement, runScript } from './exchanges.js';
import { type Context, Execution, type Result, type Row, type RowOptions } from './execution.js';
import { Pipeline } from './pipeline.js';
import { streamRows } from './stream.js';
import { Turns } from './turns.js';
import { type Parameter, type Query, sql, unpack } from './values.js';

const DEFAULT_BATCH_ROWS = 1_000;
const ISOLATION_LEVELS = ['read committed', 'repeatable read', 'serializable'] as const;
const NO_OPTIONS: QueryOptions = {};

export interface QueryOptions extends RowOptions {
  /** Cancels the statement. So that no other is hit, it has the connection to itself. */
  readonly signal?: AbortSignal | undefined;
}

export interface StreamOptions extends QueryOptions {
  /** How many rows are fetched at a time. */
  readonly batchRows?: number;
}

export interface TransactionOptions {
  readonly isolation?: (typeof ISOLATION_LEVELS)[number];
  readonly readOnly?: boolean;
  readonly deferrable?: boolean;
}

export interface PreparedStatement<R = Row> extends Query {
  execute(values?: readonly unknown[], options?: QueryOptions): Promise<Result<R>>;
  /** Has no effect, since the server holds nothing for it. */
  close(): void;
}

/** What a client and a transaction have in common. Calls take effect in the order in which they are made. */
export class Queryable {
  protected readonly turns: Turns;
  /** Why it takes no more calls. */
  private over: string | undefined;

  /** `depth` counts the transactions that it is inside of. */
  constructor(
    protected readonly context: Context,
    private readonly depth: number,
  ) {
    this.turns = new Turns(context.conversation);
  }

  /** Runs one statement, with a Sync of its own. It is sent without waiting for those before it. */
  query<R = Row>(
    query: string | Query,
    values?: readonly unknown[],
    options = NO_OPTIONS,
  ): Promise<Result<R>> {
    return new Promise((resolve, reject) => {
      this.checkUsable();
      const [text, parameters] = unpack(query, values);
      if (options.signal === undefined) {
        this.turns.share(() => this.send(text, parameters, options, resolve, reject));
      } else {
        const run = (): Promise<Result<R>> =>
          new Promise((...settlers) => this.send(text, parameters, options, ...settlers));
        resolve(this.alone(run, options.signal));
      }
    });
  }

  /** `query` as a tag for templates. Every value is bound as a parameter. */
  sql<R = Row>(strings: TemplateStringsArray, ...values: unknown[]): Promise<Result<R>> {
    return this.query(sql(strings, ...values));
  }

  /** Runs any number of statements, without parameters, as one simple Query. */
  script<R = Row>(text: string, options = NO_OPTIONS): Promise<Result<R>[]> {
    return this.alone(() => runScript(this.context, text, options) as Promise<Result<R>[]>, options.signal);
  }

  /** Has the server check a statement, which can then be given to any `query`. It is parsed anew each time it runs. */
  async prepare<R = Row>(text: string): Promise<PreparedStatement<R>> {
    await this.alone(() => parseStatement(this.context, text), undefined);
    return { text, execute: (values, options) => this.query(text, values, options), close: () => {} };
  }

  /** Gives the rows one by one, and fetches more only as they are taken. Its turn comes with the first `next`. */
  async *stream<R = Row>(
    query: string | Query,
    values?: readonly unknown[],
    options: StreamOptions = {},
  ): AsyncGenerator<R, void> {
    this.checkUsable();
    const { batchRows = DEFAULT_BATCH_ROWS } = options;
    if (batchRows !== (batchRows | 0) || batchRows < 1)
      throw new UsageError('batchRows must be a positive whole number');
    const [text, parameters] = unpack(query, values);
    const release = await this.turns.hold(options.signal);
    const rows = streamRows(this.context, text, parameters, { ...options, batchRows }) as AsyncGenerator<
      R,
      void
    >;
    let interruption: Error | undefined;
    this.turns.onInterrupt((reason) => {
      if (interruption === undefined) rows.throw(reason).then(release, release);
      interruption = reason;
    });
    try {
      yield* rows;
      if (interruption !== undefined) throw interruption;
    } finally {
      if (interruption === undefined) release();
    }
  }

  copyFrom(text: string, { signal }: Pick<QueryOptions, 'signal'> = {}): CopyFrom {
    this.checkUsable();
    return new CopyFrom(this.context.conversation, this.turns, text, signal);
  }

  copyTo(text: string, { signal }: Pick<QueryOptions, 'signal'> = {}): CopyTo {
    this.checkUsable();
    return new CopyTo(this.context.conversation, this.turns, text, signal);
  }

  /** Enters pipeline mode for the time of `use`. If that throws, what it has queued since the last Sync is undone. */
  pipeline<T>(use: (pipeline: Pipeline) => T | Promise<T>): Promise<T> {
    return this.alone(() => Pipeline.run(this.context, use), undefined);
  }

  /** Commits if `use` returns, and rolls back if it throws. Inside a transaction it is a savepoint. */
  transaction<T>(
    use: (transaction: Queryable) => T | Promise<T>,
    options: TransactionOptions = {},
  ): Promise<T> {
    return this.alone(async () => {
      const { conversation } = this.context;
      const nested = this.depth > 0 || conversation.status !== Status.Idle;
      const savepoint = `SAVEPOINT pgtether_${this.depth}`;
      const run = (text: string): Promise<unknown> => runScript(this.context, text, NO_OPTIONS);
      const rollBack = (): Promise<unknown> =>
        run(nested ? `ROLLBACK TO ${savepoint}; RELEASE ${savepoint}` : 'ROLLBACK');
      if (nested && Object.keys(options).length > 0)
        throw new UsageError('a nested transaction takes no options');
      await run(nested ? savepoint : beginWith(options));

      const transaction = new Queryable(this.context, this.depth + 1);
      this.turns.onInterrupt((reason) => transaction.turns.interrupt(reason));
      let value: T;
      try {
        value = await use(transaction);
        await transaction.finish('this transaction has ended');
        // A COMMIT would roll it back and call that a success.
        if (conversation.status === Status.Failed) throw failedTransaction();
      } catch (error) {
        transaction.turns.interrupt(new UsageError('its transaction is being rolled back'));
        await transaction.finish('this transaction has ended');
        await rollBack().catch((cause: Error) =>
          conversation.destroy(`could not roll back: ${cause.message}`, cause),
        );
        throw error;
      }
      await run(nested ? `RELEASE ${savepoint}` : 'COMMIT').catch((error: unknown) => {
        if (error instanceof DatabaseError) error.safeToRetry = true;
        throw error;
      });
      return value;
    }, undefined);
  }

  /** Takes no more calls, and resolves when those that it has are done. */
  protected async finish(reason: string): Promise<void> {
    this.over ??= reason;
    (await this.turns.hold())();
  }

  private async alone<T>(action: () => Promise<T>, signal: AbortSignal | undefined): Promise<T> {
    this.checkUsable();
    return this.turns.during(() => cancellable(this.context.conversation, signal, action), signal);
  }

  private send(
    text: string,
    parameters: readonly Parameter[],
    options: RowOptions,
    resolve: (result: Result<never>) => void,
    reject: (error: unknown) => void,
  ): void {
    try {
      new Execution(this.context, text, parameters, options, true, resolve, reject).send();
      this.context.conversation.flushSoon();
    } catch (error) {
      reject(error);
    }
  }

  protected checkUsable(): void {
    if (this.over !== undefined) throw new UsageError(this.over);
  }
}

function beginWith({ isolation, readOnly, deferrable }: TransactionOptions): string {
  if (isolation !== undefined && !ISOLATION_LEVELS.includes(isolation)) {
    throw new UsageError(`isolation must be one of ${ISOLATION_LEVELS.join(', ')}`);
  }
  const modes = [
    isolation && `ISOLATION LEVEL ${isolation.toUpperCase()}`,
    readOnly !== undefined && (readOnly ? 'READ ONLY' : 'READ WRITE'),
    deferrable !== undefined && (deferrable ? 'DEFERRABLE' : 'NOT DEFERRABLE'),
  ];
  return ['BEGIN', ...modes.filter(Boolean)].join(' ');
}

function failedTransaction(): DatabaseError {
  const message = 'the transaction was rolled back, because one of its statements had failed';
  const error = new DatabaseError({ severity: 'ERROR', code: '25P02', message });
  error.safeToRetry = true;
  return error;
}
