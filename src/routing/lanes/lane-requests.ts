/**
 * What a lane sends: segments, each one transaction that opens with a guard.
 *
 * The guard makes the transaction read-only, which stops a write that was not foreseen. And since the reads of a
 * segment hold their locks together, it has them give up on a lock long before a deadlock check could choose a
 * migration as its victim.
 *
 * Reads that reach only built-in functions share a segment, and each of the others has its own. A read whose carried
 * settings differ from those in force is preceded by a statement that sets them.
 */

import type { Server } from '../../server/server.js';
import { setConfigStatement } from '../../session/apply.js';
import { changesBetween, setLocalStatement } from '../../session/carried-settings.js';
import type { Settings } from '../../session/settings.js';
import { PoolCell } from '../../stats/counters.js';
import {
  NO_PARAMETER_TYPES,
  writeBind,
  writeClose,
  writeDescribe,
  writeExecute,
  writeParse,
} from '../../wire/frontend.js';
import { Frontend, HEADER_BYTES, Target } from '../../wire/protocol.js';
import type { Read } from '../read.js';
import { BatchEntry } from './batch-entry.js';

const LOCK_TIMEOUT = `'10ms'`;
const READ_ONLY = `pg_catalog.set_config('transaction_read_only', 'on', true)`;
/** One prepared statement is the cheaper guard in the extended protocol, and two that need no plan in a Query. */
const SHARED_GUARD = `SELECT ${READ_ONLY}, pg_catalog.set_config('lock_timeout', ${LOCK_TIMEOUT}, true)`;
const QUERY_GUARD = `SET TRANSACTION READ ONLY; SET LOCAL lock_timeout = ${LOCK_TIMEOUT}`;
/** A read by itself holds only its own locks, and a function could catch the timeout and answer otherwise. */
const OWN_GUARD = `SELECT ${READ_ONLY}`;

/** A server makes this many custom plans for a statement before it considers a generic one. */
const CUSTOM_PLANS = 5;

const SYNC_BYTES = HEADER_BYTES;
const BACKSLASH = 0x5c;
const DOLLAR = 0x24;

/** The reads must all be waiting still. Returns the entries in the order of their replies. */
export function sendBatch(
  server: Server,
  reads: readonly Read[],
  maxStatements: number,
  nowMs: number,
): BatchEntry[] {
  const entries: BatchEntry[] = [];
  const joined: Read[] = [];
  const shared: Read[] = [];
  server.statements.unnamed = undefined;
  for (const read of reads)
    if (read.builtin)
      (read.simple && read.cost?.joins(read.session, nowMs) && isJoinable(read) ? joined : shared).push(read);
  if (joined.length > 0) sendJoined(server, joined, entries);
  if (shared.length > 0) sendSegment(server, byParse(shared), SHARED_GUARD, entries, maxStatements);
  for (const read of reads) if (!read.builtin) sendSegment(server, [read], OWN_GUARD, entries, maxStatements);
  return entries;
}

/** Sends a read by itself. On a standby it needs no guard. Its own entry is the last. */
export function sendAlone(server: Server, read: Read, maxStatements: number): BatchEntry[] {
  server.statements.unnamed = undefined;
  if (!server.home.spec.standby || server.settings !== read.settings) {
    const entries: BatchEntry[] = [];
    sendSegment(server, [read], OWN_GUARD, entries, maxStatements);
    return entries;
  }
  if (read.simple) {
    server.out.bytes(read.bytes, read.at, read.at + read.size);
    server.pending.push(Frontend.Query, 'client');
    return [new BatchEntry(read)];
  }
  const closed = closeSpareStatements(server, maxStatements);
  const entry = sendRead(server, read);
  entry.hidden += closed;
  server.sendSync('client');
  return [entry];
}

/**
 * The server runs simple queries at about half the cost when they come as one text. Each is known to be one whole
 * statement. Even so, none is joined that has a byte whose meaning depends on encodings or on quoting rules.
 */
function isJoinable({ bytes, at, textStart, textEnd }: Read): boolean {
  for (let i = at + textStart; i < at + textEnd; i++) {
    const byte = bytes[i] as number;
    if (byte >= 0x80 || byte === BACKSLASH || byte === DOLLAR) return false;
  }
  return true;
}

function sendJoined({ out, pending, settings }: Server, reads: readonly Read[], entries: BatchEntry[]): void {
  const guard = new BatchEntry(undefined);
  guard.hidden = 1;
  guard.opensText = true;
  entries.push(guard);
  out.begin(Frontend.Query).raw(QUERY_GUARD);
  let previous = settings as Settings;
  for (const read of reads) {
    const { bytes, at } = read;
    const changes = changesBetween(previous, read.settings);
    previous = read.settings;
    // The newline ends a comment.
    for (let next = 0; next < changes.length; next += 2) {
      out.raw(`\n;${setLocalStatement(changes[next] as string, changes[next + 1] as string)}`);
      entries.push(new BatchEntry(undefined, read));
    }
    out.raw('\n;').bytes(bytes, at + read.textStart, at + read.textEnd);
    entries.push(new BatchEntry(read));
  }
  out.byte(0).end();
  (entries.at(-1) as BatchEntry).endsSegment = true;
  pending.push(Frontend.Query, 'client');
}

/** Brings together the reads that may have the same Parse. */
function byParse(reads: Read[]): Read[] {
  const { shape } = reads[0] as Read;
  if (reads.every((read) => read.shape === shape || read.statement !== undefined)) return reads;
  const groups = new Map<unknown, Read[]>();
  for (const read of reads) {
    const group = groups.get(read.shape);
    if (group === undefined) groups.set(read.shape, [read]);
    else group.push(read);
  }
  return [...groups.values()].flat();
}

function sendSegment(
  server: Server,
  reads: readonly Read[],
  guard: string,
  entries: BatchEntry[],
  maxStatements: number,
): void {
  let entry = new BatchEntry(undefined);
  entry.hidden = closeSpareStatements(server, maxStatements);
  sendOwn(server, entry, guard);
  let current = server.settings as Settings;
  let lastParsed: Read | undefined;
  let binds = 0;
  entries.push(entry);
  for (const read of reads) {
    const changes = changesBetween(current, read.settings);
    current = read.settings;
    if (changes.length > 0)
      entries.push(
        sendOwn(
          server,
          new BatchEntry(undefined, read),
          setConfigStatement(changes.length / 2, 'local'),
          changes,
        ),
      );
    const usedUp = binds >= CUSTOM_PLANS && read.shape.computesWithParameters;
    entry = sendRead(server, read, usedUp ? undefined : lastParsed);
    entries.push(entry);
    if (read.statement !== undefined) continue;
    lastParsed = read;
    binds = entry.sharesParse ? binds + 1 : 1;
  }
  entry.endsSegment = true;
  server.sendSync('client');
}

/** At the start of a segment, no error can have the server skip a Close. */
function closeSpareStatements({ out, statements }: Server, maxStatements: number): number {
  let closed = 0;
  for (; statements.shared.size > maxStatements; closed++) {
    const key = statements.leastRecentlyUsed() ?? '';
    writeClose(out, Target.Statement, statements.shared.get(key)?.name ?? '');
    statements.shared.delete(key);
  }
  return closed;
}

/** Such a statement is kept under its text, since no client's has a key without a zero byte. */
function sendOwn(
  { out, statements }: Server,
  entry: BatchEntry,
  sql: string,
  values?: readonly string[],
): BatchEntry {
  let shared = statements.use(sql);
  if (shared === undefined) {
    shared = statements.add(sql);
    entry.parsing = { key: sql, shared };
    entry.hidden++;
    writeParse(out, shared.name, sql, NO_PARAMETER_TYPES);
  }
  writeBind(out, '', shared.name, values);
  writeExecute(out, '');
  return entry;
}

/** Sends a read in the extended protocol, with no Sync. `lastParsed` made the segment's unnamed statement. */
function sendRead({ out, statements, home }: Server, read: Read, lastParsed?: Read): BatchEntry {
  const entry = new BatchEntry(read);
  const { bytes, at, statement } = read;
  if (read.simple) {
    out.begin(Frontend.Parse).byte(0);
    out.bytes(bytes, at + read.textStart, at + read.textEnd + 1);
    out.uint16(0).end();
    writeBind(out, '', '');
    writeDescribe(out, Target.Portal, '');
    writeExecute(out, '');
    entry.hidden = 2;
  } else if (statement === undefined) {
    // The server has just checked these very bytes, in this transaction.
    entry.sharesParse = lastParsed !== undefined && haveSameParse(read, lastParsed);
    out.bytes(bytes, at + (entry.sharesParse ? read.bindStart : 0), at + read.size - SYNC_BYTES);
  } else {
    const { key } = statement;
    let shared = statements.use(key);
    home.meter.add(PoolCell.Binds);
    if (shared === undefined) {
      home.meter.add(PoolCell.ServerParses);
      shared = statements.add(key);
      entry.parsing = { key, shared };
      entry.hidden = 3;
      writeParse(out, shared.name, statement.text ?? '', statement.parameterTypes);
      writeDescribe(out, Target.Statement, shared.name);
    }
    out.begin(Frontend.Bind).byte(0).string(shared.name);
    out.end(read.bindEnd - read.bindRestStart);
    out.bytes(bytes, at + read.bindRestStart, at + read.size - SYNC_BYTES);
  }
  return entry;
}

function haveSameParse(one: Read, other: Read): boolean {
  const { bytes, at, bindStart } = one;
  const { bytes: otherBytes, at: otherAt } = other;
  if (other.simple || bindStart !== other.bindStart) return false;
  let same = 0;
  while (same < bindStart && bytes[at + same] === otherBytes[otherAt + same]) same++;
  return same === bindStart;
}
