/** Runs a script's meta-commands as a client would, and notes what it would send. */

import { vi } from 'vitest';
import { CommandError } from '../../../src/bench/script/command-error.js';
import { parseScript } from '../../../src/bench/script/parse.js';
import { Random } from '../../../src/bench/script/random.js';
import type { Scope } from '../../../src/bench/script/script.js';
import { Variables } from '../../../src/bench/script/variables.js';

export interface Trace {
  /** What debug() printed, such as `int 5`. */
  readonly values: string[];
  readonly statements: string[];
  failure?: { command: number; cause: string };
}

export function debugged(output: string): string[] {
  return Array.from(output.matchAll(/^debug\(.*?\): (.*)$/gm), (match) => match[1] as string);
}

export function interpret(text: string, defines: Record<string, string> = {}, times = 1): Trace {
  const { commands } = parseScript(text, 'test.sql', 'simple');
  const scope: Scope = { variables: new Variables(), random: new Random(1n) };
  for (const [name, value] of Object.entries(defines)) scope.variables.set(name, value);
  const trace: Trace = { values: [], statements: [] };
  const stderr = vi.spyOn(process.stderr, 'write').mockImplementation((output) => {
    trace.values.push(...debugged(String(output)));
    return true;
  });
  let index = 0;
  try {
    for (let done = 0; done < times; done++) {
      let seeking = false;
      index = 0;
      for (let command = commands[0]; command; command = commands[index]) {
        let next = index + 1;
        if ((command.kind === 'elif' || command.kind === 'else') && !seeking) next = command.end;
        else if (command.kind === 'if' || command.kind === 'elif') {
          seeking = !command.test(scope);
          if (seeking) next = command.otherwise;
        } else if (command.kind === 'set') command.run(scope);
        else if (command.kind === 'sleep') trace.values.push(`sleep ${command.microseconds(scope)}`);
        else if (command.kind === 'sql') {
          const values = command.names.map((name) => scope.variables.text(name) ?? `:${name}`);
          trace.statements.push(String.raw({ raw: command.pieces }, ...values));
        } else seeking = false;
        index = next;
      }
    }
  } catch (error) {
    if (!(error instanceof CommandError)) throw error;
    trace.failure = { command: index, cause: error.message };
  } finally {
    stderr.mockRestore();
  }
  return trace;
}
