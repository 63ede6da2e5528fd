/** The statements that the pooler can carry out by itself in a lazy block. */

/** Where a value is to be found. Positions count from 0, among the text's strings or numbers, or the Bind's parameters. */
export type Operand =
  | { readonly from: 'string' | 'integer' | 'parameter'; readonly position: number }
  | { readonly from: 'word'; readonly text: string };

export interface SetConfigCall {
  readonly column: string;
  readonly name: Operand;
  readonly value: Operand;
  readonly local: Operand;
}

export type BlockStatement =
  | { readonly kind: 'commit' | 'rollback'; readonly tag: string }
  | { readonly kind: 'savepoint' | 'release' | 'rollback to'; readonly tag: string; readonly name: string }
  /** SET TRANSACTION, to READ ONLY or READ COMMITTED. */
  | { readonly kind: 'modes'; readonly tag: string }
  /** SET LOCAL. Only a server can say what a list, or a number that is no integer, comes to. */
  | { readonly kind: 'set'; readonly tag: string; readonly name: string; readonly value: Operand | undefined }
  | { readonly kind: 'set_config'; readonly tag: string; readonly calls: readonly SetConfigCall[] };
