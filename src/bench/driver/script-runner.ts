/** Takes one client through the commands of a script, from each wait to the next. */

import { add } from '../../stats/grid.js';
import { CommandError } from '../script/command-error.js';
import type { Command, Scope, Script, Statement } from '../script/script.js';
import { Capture } from './capture.js';
import type { Load } from './load.js';
import { Cell, CommandCell, commandCell } from './tally.js';
import type { WireLink } from './wire-link.js';

/** A script as the clients of one thread share it. */
export interface Program {
  readonly number: number;
  readonly script: Script;
  /** For each statement, its text with numbered parameters and the name under which it is prepared. */
  readonly prepared: readonly { readonly name: string; readonly text: string }[];
  readonly row: Float64Array;
}

export function programOf(number: number, script: Script, row: Float64Array): Program {
  const prepared = script.commands.map((command, at) => ({
    name: `P${number}_${at}`,
    text: command.kind === 'sql' ? command.pieces.reduce((text, piece, n) => `${text}$${n}${piece}`) : '',
  }));
  return { number, script, prepared, row };
}

/** What the script needs before it can go on: the server's answer, that many milliseconds, or nothing ever. */
export type Wait = 'answer' | number | 'done';

export class ScriptRunner {
  /** The command that is running. */
  at = 0;
  private readonly preparedNames = new Set<string>();
  private preparing: string | undefined;
  private pipelining = false;
  /** Whether the command has been carried out, so that its wait is all that is left of it. */
  private waiting = false;
  /** Whether `at` was reached by a test that failed, and not from the end of a branch. */
  private seekingBranch = false;
  private startedAt = 0;

  constructor(
    private readonly load: Load,
    private readonly scope: Scope,
    readonly link: WireLink,
  ) {}

  rewind(): void {
    this.at = 0;
    this.pipelining = this.waiting = this.seekingBranch = false;
    this.preparing = this.link.capture = undefined;
  }

  /** Throws a CommandError if the client cannot go on. */
  advance(program: Program): Wait {
    const { commands } = program.script;
    if (this.preparing !== undefined) this.preparedNames.add(this.preparing);
    this.preparing = undefined;
    if (this.waiting) {
      this.link.capture?.storeIn(this.scope.variables);
      this.link.capture = undefined;
      this.waiting = false;
      this.leave(program, this.at + 1);
    }
    for (let command = commands[this.at]; command !== undefined; command = commands[this.at]) {
      if (this.load.timeCommands) this.startedAt = performance.now();
      const wait = this.run(program, command);
      if (wait !== undefined) return wait;
    }
    if (this.pipelining) throw new CommandError('end of script reached with pipeline open');
    return 'done';
  }

  private run(program: Program, command: Command): Wait | undefined {
    const { scope, link } = this;
    let next = this.at + 1;
    switch (command.kind) {
      case 'sql':
        if (this.pipelining && command.capture)
          throw new CommandError(`\\${command.capture.kind} is not allowed in pipeline mode`);
        if (!this.pipelining && this.prepare(program, this.at)) return 'answer';
        this.write(program, command);
        if (this.pipelining) break;
        link.capture = command.capture && new Capture(command.capture);
        return this.send();
      case 'set':
        command.run(scope);
        break;
      case 'sleep': {
        const microseconds = command.microseconds(scope);
        this.waiting = true;
        return microseconds / 1000;
      }
      case 'if':
      case 'elif':
        if (command.kind === 'elif' && !this.seekingBranch) {
          this.at = command.end;
          return undefined;
        }
        this.seekingBranch = !command.test(scope);
        if (this.seekingBranch) next = command.otherwise;
        break;
      case 'else':
      case 'endif':
        if (command.kind === 'else' && !this.seekingBranch) next = command.end;
        this.seekingBranch = false;
        break;
      case 'startpipeline':
        if (this.load.mode === 'simple')
          throw new CommandError('cannot use pipeline mode with the simple query protocol');
        if (this.pipelining) throw new CommandError('already in pipeline mode');
        if (this.preparePipeline(program)) return 'answer';
        this.pipelining = true;
        break;
      case 'syncpipeline':
      case 'endpipeline':
        if (!this.pipelining) throw new CommandError('not in pipeline mode');
        link.sync();
        if (command.kind === 'syncpipeline') break;
        this.pipelining = false;
        return this.send();
    }
    this.leave(program, next);
    return undefined;
  }

  private leave({ row }: Program, next: number): void {
    if (this.load.timeCommands) {
      add(row, commandCell(this.at, CommandCell.Count));
      add(row, commandCell(this.at, CommandCell.Ms), performance.now() - this.startedAt);
    }
    this.at = next;
  }

  private send(): Wait {
    this.waiting = true;
    this.link.send();
    return 'answer';
  }

  private write({ prepared, row }: Program, { pieces, names }: Statement): void {
    const { link } = this;
    const { variables } = this.scope;
    add(row, Cell.Statements);
    if (this.load.mode === 'simple') {
      let text = pieces[0] as string;
      for (let n = 0; n < names.length; n++)
        text += (variables.text(names[n] as string) ?? `:${names[n]}`) + pieces[n + 1];
      link.query(text);
      return;
    }
    const { name, text } = prepared[this.at] as Program['prepared'][number];
    const named = this.load.mode === 'prepared' && this.preparedNames.has(name);
    if (!named) link.parse('', text);
    link.execute(named ? name : '', names, variables);
    if (!this.pipelining) link.sync();
  }

  /** Returns whether that takes a round trip, after which the running command starts afresh. */
  private prepare({ prepared }: Program, at: number): boolean {
    const { name, text } = prepared[at] as Program['prepared'][number];
    if (this.load.mode !== 'prepared' || this.preparedNames.has(name)) return false;
    this.preparing = name;
    this.link.parse(name, text);
    this.link.sync();
    this.link.send();
    return true;
  }

  private preparePipeline(program: Program): boolean {
    const { commands } = program.script;
    for (let at = this.at; at < commands.length && commands[at]?.kind !== 'endpipeline'; at++) {
      if (commands[at]?.kind === 'sql' && this.prepare(program, at)) return true;
    }
    return false;
  }
}
