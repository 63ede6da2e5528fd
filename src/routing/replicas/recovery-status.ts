/** Asks a server what it is, and where its log stands. */

import { askByQuery } from '../../server/own-transaction.js';
import type { Server } from '../../server/server.js';
import { POSITION_COLUMNS, readPosition } from '../../session/position.js';
import type { Row } from '../../wire/backend.js';
import { type ErrorResponse, SqlState } from '../../wire/error-response.js';
import { type Lsn, parseLsn } from '../../wire/lsn.js';

/** The system identifier of a host where the user may not read the control file. */
export const UNKNOWN_SYSTEM = '0';

export interface RecoveryStatus {
  readonly standby: boolean;
  readonly systemId: string;
  /** 0 for a standby whose system is unknown, which therefore follows no primary. */
  readonly timeline: number;
  /** The end of the last record that it has inserted, or as a standby, replayed. */
  readonly position: Lsn;
  /** What a primary can have sent to its replicas. */
  readonly flushed: Lsn;
  /** How long ago the last commit that a standby has replayed was made. */
  readonly replayAgeMs: number;
  /** When its backend last loaded the configuration, as an `instant`. */
  readonly loadedAt: string;
  /** Which transactions had ended on a primary. */
  readonly snapshot: string | undefined;
}

/** A timestamp as text that sorts by time, and that no setting alters. */
export function instant(timestamp: string): string {
  return `pg_catalog.encode(pg_catalog.timestamptz_send(${timestamp}), 'hex')`;
}

export const LOADED_AT: string = instant('pg_catalog.pg_conf_load_time()');

/** The position comes before the timeline, so that it is never taken for one of an older timeline. */
function statusSql(identity: string): string {
  return `SELECT ${POSITION_COLUMNS}, standby, ${identity},
  CASE WHEN NOT standby THEN pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()) END,
  CASE WHEN NOT standby THEN pg_catalog.pg_current_wal_flush_lsn() END,
  pg_catalog.date_part('epoch', pg_catalog.now() OPERATOR(pg_catalog.-) pg_catalog.pg_last_xact_replay_timestamp()),
  ${LOADED_AT},
  CASE WHEN NOT standby THEN pg_catalog.pg_current_snapshot() END
  FROM pg_catalog.pg_is_in_recovery() standby`;
}

/**
 * A standby's receiver knows of a new timeline first, but tells only members of pg_read_all_stats; its control file
 * does at the next restartpoint.
 */
export const RECOVERY_STATUS_SQL: string = statusSql(`(pg_catalog.pg_control_system()).system_identifier,
  CASE WHEN standby THEN GREATEST(
    (pg_catalog.pg_stat_get_wal_receiver()).received_tli,
    (pg_catalog.pg_control_recovery()).min_recovery_end_timeline,
    (pg_catalog.pg_control_checkpoint()).timeline_id) END`);

/** For a user who has been denied those functions. */
export const ANONYMOUS_STATUS_SQL: string = statusSql('NULL, NULL');

/** Asks a new server. What its user may not read is taken from `monitored`, which the host's monitor has said. */
export function askRecoveryStatus(
  server: Server,
  monitored: RecoveryStatus | undefined,
  done: (outcome: RecoveryStatus | ErrorResponse) => void,
): void {
  const ask = (sql: string): void =>
    askByQuery(server, sql, ({ rows: [row = []], error }) => {
      if (error?.code === SqlState.InsufficientPrivilege && sql === RECOVERY_STATUS_SQL)
        return ask(ANONYMOUS_STATUS_SQL);
      if (error !== undefined) return done(error);
      const own = readRecoveryStatus(row);
      const anonymous = own.systemId === UNKNOWN_SYSTEM || monitored?.systemId === UNKNOWN_SYSTEM;
      if (monitored === undefined || !anonymous) return done(own);
      done({ ...own, systemId: monitored.systemId, timeline: own.timeline || monitored.timeline });
    });
  ask(RECOVERY_STATUS_SQL);
}

export function readRecoveryStatus(row: Row): RecoveryStatus {
  const [, , , standby, systemId, timeline, fileName, flushed, replayAge, loadedAt, snapshot] = row;
  return {
    standby: standby === 't',
    systemId: systemId ?? UNKNOWN_SYSTEM,
    timeline: fileName ? Number.parseInt(fileName.slice(0, 8), 16) : Number(timeline),
    position: readPosition(row).recordEnd,
    flushed: parseLsn(flushed ?? '') ?? 0n,
    replayAgeMs: Math.max(0, 1000 * Number(replayAge)),
    loadedAt: loadedAt ?? '',
    snapshot: snapshot ?? undefined,
  };
}
