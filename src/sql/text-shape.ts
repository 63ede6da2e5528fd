import type { Node } from 'libpg-query';
import { toText } from '../wire/protocol.js';
import { type Analysis, type BackendUse, type Dialect, Effect, type Resets, type Shape } from './analysis.js';
import { readBackendUse } from './backend-use.js';
import { blockStatementOf } from './block-reader.js';
import type { BlockStatement } from './block-statement.js';
import { CodeReader } from './code-reader.js';
import { noteUnparsable } from './evidence.js';
import { Footprint } from './footprint.js';
import type { MaskedText } from './masked-text.js';
import { computesWithParameters, endsTransaction, mayEndBlock, precedesSnapshot } from './planning.js';
import { ResetLog } from './reset-log.js';
import { STRING_MARK } from './scanner.js';
import { isPrologue } from './statement-order.js';

/** In a key: a name or a parameter, which is kept; a number or a string; or white space. */
const TOKEN = new RegExp(
  String.raw`("[^"]*"|[a-z_\x80-\xff$][\w\x80-\xff$]*)|\d[\w.\x80-\xff]*|${String.fromCharCode(STRING_MARK)}|[ \t-\r]+`,
  'gi',
);

/** A setting's value can be written as a name. The statement may be a SET, or an ALTER that stores one. */
const SETTING_VALUE =
  /((?:^|;) *(?:alter (?:role|user|database|system|function|procedure|routine)\b(?:"[^"]*"|[^;"]){0,256}? )?set +(?:session +|local +)?(?:"[^"]*"|[\w$\x80-\xff]| ?\. ?)+ *(?:=| to\b) *)(?! *default\b)(?:"[^"]*"|[^;"])+/gi;

/** Those that concern only the session. */
const SESSION_STATEMENTS = [
  'TransactionStmt',
  'VariableSetStmt',
  'VariableShowStmt',
  'DeallocateStmt',
  'DiscardStmt',
  'ClosePortalStmt',
  'ListenStmt',
  'UnlistenStmt',
];

/** The one implementation of `Shape`. Only sql/ sees what it adds. */
export class TextShape implements Shape {
  readonly plannable: boolean;
  readonly showsData: boolean;
  readonly controlsTransaction: boolean;
  readonly mayEndBlock: boolean;
  readonly copyIn: boolean;
  readonly listens: boolean;
  readonly resets: Resets | undefined;
  readonly prologue: boolean;
  readonly endsTransaction: boolean;
  readonly computesWithParameters: boolean;
  readonly precedesSnapshot: boolean;
  readonly backends: BackendUse | undefined;
  blockStatement: BlockStatement | undefined = undefined;
  command = false;
  begin: Shape['begin'] = undefined;
  waits: Shape['waits'] = undefined;
  /** Undefined for text that could not be cut into tokens. */
  key: string | undefined = undefined;

  /** The latest analysis, and the serial number of its catalog cache: a reference would keep that alive. */
  analyzedBy = -1;
  analysis: Analysis | undefined = undefined;
  /** Whether more than one catalog cache has analysed it. */
  shared = false;

  private constructor(
    shape: Omit<Shape, 'begin' | 'blockStatement' | 'command' | 'describe' | 'waits'>,
    readonly footprint: Footprint,
  ) {
    this.plannable = shape.plannable;
    this.showsData = shape.showsData;
    this.controlsTransaction = shape.controlsTransaction;
    this.mayEndBlock = shape.mayEndBlock;
    this.copyIn = shape.copyIn;
    this.listens = shape.listens;
    this.backends = shape.backends;
    this.resets = shape.resets;
    this.precedesSnapshot = shape.precedesSnapshot;
    this.prologue = shape.prologue;
    this.endsTransaction = shape.endsTransaction;
    this.computesWithParameters = shape.computesWithParameters;
  }

  describe(): string {
    if (this.key === undefined) return '(a statement whose literals cannot be told from the rest)';
    const text = this.key.replace(TOKEN, (token, kept?: string) => kept ?? (/\s/.test(token) ? ' ' : '?'));
    return toText(text.replace(SETTING_VALUE, '$1?')).trim();
  }

  static parse(text: MaskedText, dialect: Dialect): TextShape {
    const footprint = new Footprint();
    const resets = new ResetLog();
    let statements: Node[];
    try {
      statements = new CodeReader(footprint, dialect).readStatements(text, resets);
    } catch {
      // An older server may accept what this parser does not.
      return TextShape.unknown(text.unmasked());
    }
    const only = statements.length === 1 ? statements[0] : undefined;
    if (!only || !('SelectStmt' in only)) footprint.does(0);
    const shape = {
      plannable: only !== undefined && isPlannable(only),
      showsData: !statements.every((node) => SESSION_STATEMENTS.some((kind) => kind in node)),
      controlsTransaction: statements.some(
        (node) => 'TransactionStmt' in node || 'CallStmt' in node || 'DoStmt' in node,
      ),
      mayEndBlock: statements.some(mayEndBlock),
      copyIn: statements.some(
        (node) => 'CopyStmt' in node && node.CopyStmt.is_from && !node.CopyStmt.filename,
      ),
      backends: readBackendUse(statements, text),
      listens: statements.some((node) => 'ListenStmt' in node),
      resets: resets.result(),
      prologue: statements.length > 0 && statements.every((node) => isPrologue(node, text)),
      endsTransaction: only !== undefined && endsTransaction(only),
      computesWithParameters: text.key.includes('$') && statements.some(computesWithParameters),
      precedesSnapshot: statements.some(precedesSnapshot),
    };
    const parsed = new TextShape(shape, footprint);
    parsed.blockStatement = only && blockStatementOf(only, text.key);
    return parsed;
  }

  /** For text that cannot be parsed, or with `text` undefined, cannot even be searched. */
  static unknown(text: string | undefined): TextShape {
    const copyIn = text === undefined || /copy/i.test(text);
    const shape = {
      plannable: false,
      showsData: true,
      controlsTransaction: true,
      mayEndBlock: true,
      copyIn,
      backends: undefined,
      listens: false,
      resets: undefined,
      prologue: false,
      endsTransaction: false,
      computesWithParameters: true,
      precedesSnapshot: text === undefined || /\b(?:lock|transaction|isolation)/i.test(text),
    };
    const footprint = noteUnparsable(text ?? '', new Footprint(), true);
    return new TextShape(shape, text === undefined ? footprint.does(Effect.Ddl) : footprint);
  }
}

function isPlannable(node: Node): boolean {
  if (!('SelectStmt' in node)) {
    return 'InsertStmt' in node || 'UpdateStmt' in node || 'DeleteStmt' in node || 'MergeStmt' in node;
  }
  // SELECT INTO is a utility statement, and in a UNION the INTO belongs to the leftmost branch.
  let select = node.SelectStmt;
  while (select.larg) select = select.larg;
  return select.intoClause === undefined;
}
