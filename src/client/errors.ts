import type { ErrorResponse } from '../wire/error-response.js';
import { toText } from '../wire/protocol.js';

const FIELD_NAMES = {
  V: 'severity',
  C: 'code',
  M: 'message',
  D: 'detail',
  H: 'hint',
  P: 'position',
  p: 'internalPosition',
  q: 'internalQuery',
  W: 'where',
  s: 'schema',
  t: 'table',
  c: 'column',
  d: 'dataType',
  n: 'constraint',
  F: 'file',
  L: 'line',
  R: 'routine',
} as const;

/** The fields of an error or a notice, under the names of PostgreSQL's manual. */
export type ServerFields = { readonly [Name in (typeof FIELD_NAMES)[keyof typeof FIELD_NAMES]]?: string };

/** Serialization failure, deadlock, lock not available, too many connections, starting up. */
const TRANSIENT_CODES: readonly string[] = ['40001', '40P01', '55P03', '53300', '57P03'];

export function fieldsOf(response: ErrorResponse): ServerFields {
  const fields: Record<string, string> = { severity: toText(response.field('S') ?? '') };
  for (const [letter, name] of Object.entries(FIELD_NAMES)) {
    const value = response.field(letter);
    if (value !== undefined) fields[name] = toText(value);
  }
  return fields;
}

/** Anything that keeps a statement from succeeding, a mistake in the use of this library aside. */
export abstract class ClientError extends Error {
  /** The SQLSTATE. */
  abstract readonly code: string;
  /** Whether the statement is known to have had no lasting effect. In a transaction, it is all of that to retry. */
  safeToRetry = false;
  /** Whether the same statement may well succeed another time. */
  transient = false;
}

/** An error that the server sent. */
export class DatabaseError extends ClientError {
  override readonly name = 'DatabaseError';
  readonly code: string;

  constructor(readonly fields: ServerFields) {
    super(fields.message);
    this.code = fields.code ?? '';
    this.transient = TRANSIENT_CODES.includes(this.code);
  }
}

/** The connection could not be made, or has ended. `cause` may be the server's last word. */
export class ConnectionError extends ClientError {
  override readonly name = 'ConnectionError';
  readonly code = '08006';

  constructor(message: string, safeToRetry: boolean, cause?: unknown) {
    super(message, cause === undefined ? {} : { cause });
    this.safeToRetry = safeToRetry;
    this.transient = true;
  }
}

/** The server passed over a statement of a pipeline, after the error that is the `cause`. */
export class PipelineAbortedError extends ClientError {
  override readonly name = 'PipelineAbortedError';
  readonly code = '25P02';

  constructor(cause: ClientError) {
    super('the statement was not run, because one before it in the pipeline failed', { cause });
    this.safeToRetry = true;
    this.transient = cause.transient;
  }
}

/** A call that cannot be right. Nothing was sent for it. */
export class UsageError extends Error {
  override readonly name = 'UsageError';
}
