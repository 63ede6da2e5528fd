/** The console's grammar. A worker reads a command to describe it, and the supervisor reads it again to run it. */

import type { Sharer } from '../../config/config.js';
import { didYouMean } from '../../config/suggestion.js';
import type { Clients, Shutdown } from '../controls.js';
import { CommandError, type Statement, splitStatements, type Word } from './lexer.js';
import type { Table } from './table.js';
import { isDriverSetting, TABLES, tableNamed } from './tables.js';

/** What only an admin user may ask for. */
export type Order =
  | { readonly verb: 'RELOAD' | 'RESTART' }
  | { readonly verb: 'SET'; readonly key: string; readonly value: string }
  | { readonly verb: 'SET'; readonly whose: Sharer; readonly pairs: string }
  | {
      readonly verb: 'PAUSE' | 'RESUME' | 'RECONNECT' | 'KILL' | 'WAIT_CLOSE';
      readonly database: string | undefined;
    }
  | { readonly verb: 'ENABLE' | 'DISABLE'; readonly database: string }
  | { readonly verb: 'KILL_CLIENT' | 'CANCEL_CLIENT'; readonly clients: Clients }
  | { readonly verb: 'SHUTDOWN'; readonly how: Shutdown };

type Meaning =
  | { readonly kind: 'show'; readonly table: Table }
  | { readonly kind: 'help' }
  /** A SET that drivers send on connecting. It is not about the pooler. */
  | { readonly kind: 'courtesy'; readonly key: string; readonly value: string }
  | { readonly kind: 'order'; readonly order: Order };

export type Command = Meaning & { readonly text: string };

export const HELP = [
  `SHOW ${[...TABLES.keys()].join('|').toUpperCase()}`,
  'SET key = value',
  'SET USER|APPLICATION name [max_servers=n] [share=n]',
  'RELOAD|RESTART',
  'PAUSE|RESUME|RECONNECT|KILL|WAIT_CLOSE [database]',
  'DISABLE|ENABLE database',
  'CANCEL_CLIENT|KILL_CLIENT id|USER name|APPLICATION name',
  'SHUTDOWN [WAIT_FOR_SERVERS|WAIT_FOR_CLIENTS|DRAIN]',
].join('\n');

const SHUTDOWNS = new Map<string | undefined, Shutdown>([
  [undefined, 'now'],
  ['wait_for_servers', 'wait for servers'],
  ['wait_for_clients', 'wait for clients'],
  ['drain', 'drain'],
]);

const NO_ONLINE_RESTART = 'is not supported; to restart without a gap, use RESTART';

/** Throws a CommandError if any of them is faulty, so that none is run. */
export function parseCommands(text: string): Command[] {
  return splitStatements(text).map((statement) => ({ ...meaningOf(statement), text: statement.text }));
}

/** That of its CommandComplete. */
export function tagOf(command: Command): string {
  if (command.kind === 'order') return command.order.verb;
  return command.kind === 'courtesy' ? 'SET' : 'SHOW';
}

/** Whether it lasts until clients let go of their servers. */
export function waits(command: Command): boolean {
  return ['PAUSE', 'WAIT_CLOSE'].includes(tagOf(command));
}

function meaningOf({ words: [first, ...rest] }: Statement): Meaning {
  const verb = first?.quoted === false ? first.value.toUpperCase() : '';
  if (verb === 'SET') return assignment(rest);
  if (verb === 'KILL_CLIENT' || verb === 'CANCEL_CLIENT')
    return { kind: 'order', order: { verb, clients: clientsOf(verb, rest) } };
  // PgBouncer takes SELECT for SHOW.
  if (verb === 'SHOW' || (verb === 'SELECT' && rest.length === 1))
    return show(required(onlyArgument(verb, rest), 'a table').toLowerCase());
  const order = orderOf(verb, () => onlyArgument(verb, rest));
  if (order === undefined) throw new CommandError(`invalid command '${first?.value}', use SHOW HELP;`);
  return { kind: 'order', order };
}

function show(name: string): Meaning {
  if (name === 'help') return { kind: 'help' };
  if (name === 'fds') throw new CommandError(`SHOW FDS ${NO_ONLINE_RESTART}`);
  const table = tableNamed(name);
  if (table !== undefined) return { kind: 'show', table };
  throw new CommandError(
    `invalid command 'SHOW ${name}', use SHOW HELP${didYouMean(name, [...TABLES.keys()]) || ';'}`,
  );
}

function orderOf(verb: string, argument: () => string | undefined): Order | undefined {
  switch (verb) {
    case 'RELOAD':
    case 'RESTART':
      if (argument() !== undefined) throw new CommandError(`${verb} takes no argument`);
      return { verb };
    case 'PAUSE':
    case 'RESUME':
    case 'RECONNECT':
    case 'KILL':
    case 'WAIT_CLOSE':
      return { verb, database: argument() };
    case 'ENABLE':
    case 'DISABLE':
      return { verb, database: required(argument(), 'a database') };
    case 'SHUTDOWN': {
      const how = SHUTDOWNS.get(argument()?.toLowerCase());
      if (how === undefined)
        throw new CommandError('SHUTDOWN takes WAIT_FOR_SERVERS, WAIT_FOR_CLIENTS, DRAIN or nothing');
      return { verb, how };
    }
    case 'SUSPEND':
      throw new CommandError(`SUSPEND ${NO_ONLINE_RESTART}`);
    default:
      return undefined;
  }
}

function clientsOf(verb: string, words: readonly Word[]): Clients {
  const [first = '', name] = words.map(({ value }) => value);
  const kind = first.toLowerCase();
  if (words.length === 1 && /^\d{1,15}$/.test(first)) return { id: Number(first) };
  if (words.length !== 2 || (kind !== 'user' && kind !== 'application'))
    throw new CommandError(`${verb} takes an id from SHOW CLIENTS, or USER name, or APPLICATION name`);
  // A script's unset variable must not stand for every client that has no name.
  if (!name) throw new CommandError(`the argument of ${verb} is empty`);
  return kind === 'user' ? { user: name } : { application: name };
}

function assignment(words: readonly Word[]): Meaning {
  const [name, sign, ...rest] = words[0]?.value.toLowerCase() === 'session' ? words.slice(1) : words;
  const key = name?.value.toLowerCase() ?? '';
  const value = rest.map((word) => word.value).join(' ');
  if ((key === 'user' || key === 'application') && !isAssignmentSign(sign)) return sharing(key, sign, rest);
  // The last three begin SET TIME ZONE, SET NAMES and SET SESSION CHARACTERISTICS.
  if (isDriverSetting(key) || ['time', 'names', 'characteristics'].includes(key))
    return { kind: 'courtesy', key, value };
  if (!isAssignmentSign(sign) || rest.length === 0) throw new CommandError('SET takes key = value');
  return { kind: 'order', order: { verb: 'SET', key, value } };
}

function isAssignmentSign(word: Word | undefined): boolean {
  return word?.quoted === false && /^(=|to)$/i.test(word.value);
}

function sharing(kind: 'user' | 'application', name: Word | undefined, rest: readonly Word[]): Meaning {
  if (!name?.value || rest.length === 0)
    throw new CommandError(`SET ${kind.toUpperCase()} takes a name, and max_servers=n or share=n`);
  const whose = kind === 'user' ? { user: name.value } : { application: name.value };
  return { kind: 'order', order: { verb: 'SET', whose, pairs: rest.map(({ value }) => value).join(' ') } };
}

function onlyArgument(verb: string, words: readonly Word[]): string | undefined {
  if (words.length > 1) throw new CommandError(`too many arguments for ${verb}`);
  // A script's unset variable must not turn a command for one database into one for all.
  if (words[0]?.value === '') throw new CommandError(`the argument of ${verb} is empty`);
  return words[0]?.value;
}

function required(argument: string | undefined, what: string): string {
  if (argument === undefined) throw new CommandError(`${what} is required`);
  return argument;
}
