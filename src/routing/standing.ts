/** Asks a server what it is, and where its log stands. Any user may. */

import { POSITION_COLUMNS, readPosition } from '../session/position.js';
import type { Row } from '../wire/backend.js';
import { type Lsn, parseLsn } from '../wire/lsn.js';

export interface Standing {
  readonly standby: boolean;
  readonly systemId: string;
  readonly timeline: number;
  /** The end of the last record that it has inserted, or as a standby, replayed. */
  readonly position: Lsn;
  /** What a primary can have sent to its replicas. */
  readonly flushed: Lsn;
  /** How long ago the last commit that a standby has replayed was made. */
  readonly replayAgeMs: number;
  /** When its backend last loaded the configuration, as an `instant`. */
  readonly loadedAt: string;
}

/** A timestamp as text that sorts by time, and that no setting alters. */
export function instant(timestamp: string): string {
  return `pg_catalog.encode(pg_catalog.timestamptz_send(${timestamp}), 'hex')`;
}

export const LOADED_AT: string = instant('pg_catalog.pg_conf_load_time()');

/**
 * The position comes before the timeline, so that it is never taken for one of an older timeline. A standby's receiver
 * knows of a new timeline first, but tells only members of pg_read_all_stats; its control file does at the next restartpoint.
 */
export const STANDING_SQL = `SELECT ${POSITION_COLUMNS}, standby,
  (pg_catalog.pg_control_system()).system_identifier,
  CASE WHEN standby THEN GREATEST(
    (SELECT received_tli FROM pg_catalog.pg_stat_wal_receiver),
    (pg_catalog.pg_control_recovery()).min_recovery_end_timeline,
    (pg_catalog.pg_control_checkpoint()).timeline_id) END,
  CASE WHEN NOT standby THEN pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()) END,
  CASE WHEN NOT standby THEN pg_catalog.pg_current_wal_flush_lsn() END,
  pg_catalog.date_part('epoch', pg_catalog.now() OPERATOR(pg_catalog.-) pg_catalog.pg_last_xact_replay_timestamp()),
  ${LOADED_AT}
  FROM pg_catalog.pg_is_in_recovery() standby`;

export function readStanding(row: Row): Standing {
  const [, , , standby, systemId, timeline, fileName, flushed, replayAge, loadedAt] = row;
  return {
    standby: standby === 't',
    systemId: systemId ?? '',
    timeline: fileName ? Number.parseInt(fileName.slice(0, 8), 16) : Number(timeline),
    position: readPosition(row).recordEnd,
    flushed: parseLsn(flushed ?? '') ?? 0n,
    replayAgeMs: Math.max(0, 1000 * Number(replayAge)),
    loadedAt: loadedAt ?? '',
  };
}
