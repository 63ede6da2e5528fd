import type { SessionState } from './session-state.js';

export type Rows = readonly (readonly (string | null)[])[];

export interface Call {
  readonly state: SessionState;
  /** The groups of the pattern, with parameters filled in and quotes taken off. */
  readonly args: readonly string[];
  /** The time zone at Parse, which fixes the meaning of a literal. */
  readonly parseZone: string;
  /** The parameters of its Bind. */
  readonly values?: readonly string[];
}

export interface Verb {
  readonly pattern: RegExp;
  readonly tag: string;
  /** The name of its first column, if it returns rows. */
  readonly column?: string;
  /** Whether it is allowed in a failed transaction. */
  readonly exits?: boolean;
  /** May return rows, or another tag. */
  // biome-ignore lint/suspicious/noConfusingVoidType: most verbs return nothing
  run(call: Call): Rows | string | void;
}
