/** Reads one backslash command, without regard to the commands around it. */

import { CommandError } from './command-error.js';
import { readExpression } from './expression.js';
import type { Scope } from './script.js';
import type { Source } from './source.js';
import { isTrue } from './value.js';

export type MetaCommand =
  | { readonly kind: 'set'; run(scope: Scope): void }
  | { readonly kind: 'sleep'; microseconds(scope: Scope): number }
  | { readonly kind: 'if' | 'elif'; test(scope: Scope): boolean }
  | { readonly kind: 'gset' | 'aset'; readonly prefix: string }
  | { readonly kind: 'else' | 'endif' | 'startpipeline' | 'syncpipeline' | 'endpipeline' };

interface Word {
  readonly text: string;
  readonly offset: number;
}

const WORD = /[^ \t\f\v\n]+?(?=\\\n|[ \t\f\v\n]|$)/y;
const MICROSECONDS_IN = new Map(Object.entries({ us: 1, ms: 1e3, s: 1e6 }));

/** Starts at the backslash. One with nothing after it is no command. */
export function readMetaCommand(source: Source, site: string): MetaCommand | undefined {
  const start = source.offset++;
  const name = readWord(source)?.text;
  if (name === undefined) return undefined;
  const required = (): Word => {
    const word = readWord(source);
    if (!word) throw source.error(start, `missing argument in command "${name}"`);
    return word;
  };
  const finished = <T>(command: T, cause = 'too many arguments'): T => {
    if (source.moreOnLine()) throw source.error(source.offset, `${cause} in command "${name}"`);
    return command;
  };

  const kind = name.toLowerCase();
  switch (kind) {
    case 'set': {
      const target = required().text;
      const expression = readExpression(source, site);
      return { kind, run: (scope) => scope.variables.assign(target, expression(scope)) };
    }
    case 'if':
    case 'elif': {
      const condition = readExpression(source, site);
      return { kind, test: (scope) => isTrue(condition(scope)) };
    }
    case 'sleep': {
      const [time, unit] = finished([required(), readWord(source)] as const);
      return { kind, microseconds: compileSleep(source, time, unit) };
    }
    case 'gset':
    case 'aset':
      return finished({ kind, prefix: readWord(source)?.text ?? '' });
    case 'else':
    case 'endif':
    case 'startpipeline':
    case 'syncpipeline':
    case 'endpipeline':
      return finished({ kind }, 'unexpected argument');
    case 'shell':
    case 'setshell':
      throw source.error(start, `pgbench's \\${kind} is not supported`);
    default:
      throw source.error(start, `invalid command "${name}"`);
  }
}

function readWord(source: Source): Word | undefined {
  if (!source.moreOnLine()) return undefined;
  const { offset } = source;
  return { offset, text: source.take(WORD) as string };
}

function compileSleep(source: Source, time: Word, unit: Word | undefined): (scope: Scope) => number {
  if (time.text.startsWith(':')) {
    const name = time.text.slice(1);
    const factor = microsecondsIn(source, unit);
    return (scope) => variableTime(scope, name) * factor;
  }
  const [, digits, suffix] = /^([-+]?\d+)(.*)$/s.exec(time.text) ?? [];
  if (!digits || (suffix && unit)) {
    throw source.error(time.offset, `invalid sleep time, must be an integer (${time.text})`);
  }
  const factor = microsecondsIn(
    source,
    suffix ? { text: suffix, offset: time.offset + digits.length } : unit,
  );
  const microseconds = Math.max(0, Number(digits)) * factor;
  return () => microseconds;
}

function microsecondsIn(source: Source, unit: Word = { text: 's', offset: 0 }): number {
  const factor = MICROSECONDS_IN.get(unit.text.toLowerCase());
  if (!factor) throw source.error(unit.offset, `unrecognized time unit, must be us, ms or s (${unit.text})`);
  return factor;
}

/** Only the leading digits of the variable's text count, so 1.9 is 1. */
function variableTime(scope: Scope, name: string): number {
  const text = scope.variables.text(name);
  if (text === undefined) throw new CommandError(`undefined variable "${name}"`);
  const time = Number.parseInt(text, 10);
  if (!time && !/^\d/.test(text))
    throw new CommandError(`invalid sleep time "${text}" for variable "${name}"`);
  return Math.max(0, time);
}
