import { randomBytes } from 'node:crypto';
import type { Statement } from '../session/statement.js';
import { isAscii } from '../wire/protocol.js';
import type { UnnamedStatement } from './unnamed-statement.js';

/** The name of the pooler's own statement and portal. It is random so that no client uses it. */
export const OWN_NAME = `pgtether_${randomBytes(4).toString('hex')}`;

/** Shared statements are named by this and a number. */
export const SHARED_PREFIX = `${OWN_NAME}_`;

/** Binding this makes a server fail. */
export const NO_SUCH_STATEMENT = `${SHARED_PREFIX}0`;

/** An empty statement whose absence shows that DEALLOCATE ALL ran out of sight. */
export const CANARY_NAME = `${OWN_NAME}.canary`;

/** A statement that serves every client whose own has the same key. */
export interface SharedStatement {
  readonly name: string;
  /** Whether the server described it otherwise than its key says, which makes it useless. */
  altered: boolean;
  /** Whether it is used under other settings than it was parsed with, and so would change if the server parsed it again. */
  displaced: boolean;
  lastUse: number;
}

/**
 * A statement that is on the server under the client's name for it.
 * - 'original': the client's own Parse.
 * - 'copy': parsed again for SQL to find.
 * - 'blank': an empty statement that only occupies the name.
 * - 'broken': the same, after a copy failed to parse.
 */
export type Native = 'original' | 'copy' | 'blank' | 'broken';

/** The protocol-level statements of one server connection. */
export class ServerStatements {
  /** By `Statement.key`. */
  readonly shared = new Map<string, SharedStatement>();
  readonly clientNamed = new Map<string, Native>();
  /** The segments of the natives that were parsed while an earlier segment was unanswered. */
  readonly parsedAhead = new Map<string, number>();
  /** Whether the natives are those of an earlier client, and must go before the next one starts. */
  clientNamedForeign = false;
  hasCanary = false;
  /** The client's statement that the server's unnamed one is known to be. */
  unnamed: UnnamedStatement | undefined;
  private uses = 0;
  private names = 0;

  /** Whether a Close might fail or miss: a server reads a name in the client_encoding of the moment. */
  get needsDeallocating(): boolean {
    return this.clientNamedForeign && [...this.clientNamed.keys()].some((name) => !isAscii(name));
  }

  use(key: Statement['key']): SharedStatement | undefined {
    const statement = this.shared.get(key);
    if (statement !== undefined) statement.lastUse = ++this.uses;
    return statement;
  }

  add(key: Statement['key']): SharedStatement {
    const statement = {
      name: SHARED_PREFIX + ++this.names,
      altered: false,
      displaced: false,
      lastUse: ++this.uses,
    };
    this.shared.set(key, statement);
    return statement;
  }

  /** Files a statement under a key that nobody has, so that it is never used and is the first to be closed. */
  abandon(key: Statement['key']): void {
    const statement = this.shared.get(key);
    if (statement === undefined) return;
    this.shared.delete(key);
    this.shared.set(statement.name, statement);
    statement.lastUse = 0;
  }

  /** The pooler's own are parsed again when they are next needed. */
  forgetOwn(): void {
    for (const [key, { name }] of [...this.shared])
      if (key !== name && !key.includes('\0')) this.abandon(key);
  }

  abandonNamed(name: string): void {
    const [key] = [...this.shared].findLast(([, statement]) => statement.name === name) ?? [];
    if (key !== undefined) this.abandon(key);
  }

  leastRecentlyUsed(): Statement['key'] | undefined {
    let oldestKey: string | undefined;
    let oldestUse = Number.POSITIVE_INFINITY;
    for (const [key, { lastUse }] of this.shared) {
      if (lastUse < oldestUse) [oldestKey, oldestUse] = [key, lastUse];
    }
    return oldestKey;
  }

  onSegmentEnd(oldestSegment: number): void {
    if (this.parsedAhead.size === 0) return;
    for (const [name, segment] of this.parsedAhead)
      if (segment < oldestSegment) this.parsedAhead.delete(name);
  }

  /** Records a DEALLOCATE ALL. */
  clear(): void {
    this.shared.clear();
    this.clientNamed.clear();
    this.hasCanary = this.clientNamedForeign = false;
  }
}
