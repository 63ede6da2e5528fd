export { ConfigError } from '../config/config-error.js';
export type { Field } from '../wire/backend.js';
export { formatMessage, type TracedMessage } from '../wire/tracer.js';
export { type Client, type ConnectOptions, connect } from './client.js';
export type { Conninfo } from './conninfo.js';
export type { Notification } from './conversation.js';
export type { CopyFrom, CopyTo } from './copy.js';
export {
  ClientError,
  ConnectionError,
  DatabaseError,
  PipelineAbortedError,
  type ServerFields,
  UsageError,
} from './errors.js';
export type { Result, Row } from './execution.js';
export type { SessionFacts } from './facts.js';
export type { Pipeline } from './pipeline.js';
export type {
  PreparedStatement,
  Queryable,
  QueryOptions,
  StreamOptions,
  TransactionOptions,
} from './queryable.js';
export type { Parsers } from './rows.js';
export { type Query, sql } from './values.js';
export type { WaitOptions, WaitResult } from './wait-for-lsn.js';
