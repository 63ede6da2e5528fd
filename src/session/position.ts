/** Asks a server where its write-ahead log stands. */

import { type Lsn, parseLsn } from '../wire/lsn.js';

const PAGE_HEADER_BYTES = 24n;
const SEGMENT_HEADER_BYTES = 40n;

/** Three columns: the insert position, or a standby's replay position; and the sizes of a page and a segment. */
export const POSITION_COLUMNS: string =
  'CASE WHEN pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_last_wal_replay_lsn() ' +
  'ELSE pg_catalog.pg_current_wal_insert_lsn() END, ' +
  `pg_catalog.current_setting('wal_block_size'), ` +
  `pg_catalog.pg_size_bytes(pg_catalog.current_setting('wal_segment_size'))`;

export interface Position {
  /** As the server gave it. */
  readonly current: Lsn;
  /** The end of the last record. The insert position can be past a page header that no standby will replay to. */
  readonly recordEnd: Lsn;
}

export function readPosition([text, page, segment]: readonly (string | null)[]): Position {
  const current = parseLsn(text ?? '');
  if (current === undefined || !page || !segment) throw new Error('the server gave no WAL position');
  if (current % BigInt(segment) === SEGMENT_HEADER_BYTES) {
    return { current, recordEnd: current - SEGMENT_HEADER_BYTES };
  }
  return {
    current,
    recordEnd: current - (current % BigInt(page) === PAGE_HEADER_BYTES ? PAGE_HEADER_BYTES : 0n),
  };
}
