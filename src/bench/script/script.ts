/** A pgbench script, ready to run. */

import type { Random } from './random.js';
import type { Variables } from './variables.js';

export type QueryMode = 'simple' | 'extended' | 'prepared';

/** What one client's expressions work on. */
export interface Scope {
  readonly variables: Variables;
  readonly random: Random;
}

export interface Script {
  /** A file's name as it was given, or `<builtin: ...>`. */
  readonly name: string;
  /** Numbered from 0, as in pgbench's messages. `\gset` and `\aset` are part of the statement before them. */
  readonly commands: readonly Command[];
}

export interface Position {
  /** Both count from 1. */
  readonly line: number;
  readonly column: number;
}

export type Command = Position & {
  /** How the report of each command's latency names it. */
  readonly firstLine: string;
} & (
    | Statement
    | { readonly kind: 'set'; run(scope: Scope): void }
    | { readonly kind: 'sleep'; microseconds(scope: Scope): number }
    /** If `test` fails, the client goes to `otherwise`: the next `\elif`, `\else` or `\endif` of this `\if`. */
    | { readonly kind: 'if'; test(scope: Scope): boolean; readonly otherwise: number }
    /** A client that comes from the branch above goes to `end`, the `\endif`. */
    | { readonly kind: 'elif'; test(scope: Scope): boolean; readonly otherwise: number; readonly end: number }
    | { readonly kind: 'else'; readonly end: number }
    | { readonly kind: 'endif' | 'startpipeline' | 'syncpipeline' | 'endpipeline' }
  );

export interface Statement {
  readonly kind: 'sql';
  /** The text around each `:name`, so there is one more piece than there are names. */
  readonly pieces: readonly string[];
  readonly names: readonly string[];
  readonly capture?: { readonly kind: 'gset' | 'aset'; readonly prefix: string };
}
