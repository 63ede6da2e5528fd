export { formatLsn, type Lsn, parseLsn } from './lsn.js';
export { formatMessage, type TracedMessage, Tracer } from './tracer.js';
