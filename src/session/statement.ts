import type { Dialect, Shape } from '../sql/analysis.js';
import type { Command } from '../sql/command.js';
import { countParameters, holdsQuery } from '../sql/query-text.js';
import { fixTimeLiterals, hasTimeLiteral } from '../sql/time-literal.js';
import type { Frame } from '../wire/frame.js';
import { NO_PARAMETER_TYPES } from '../wire/frontend.js';
import { Backend } from '../wire/protocol.js';
import { rowTypeOf } from './row-types.js';
import type { Settings } from './settings.js';

/** A statement that a client made with Parse: all that it takes to make it again on another server. */
export class Statement {
  /** In wire form. Once a server has described the statement, these are the types that it chose. */
  parameterTypes: string = NO_PARAMETER_TYPES;
  /** See `readRowType`. Empty for a statement that returns no rows, and undefined until described. */
  rowType: string | undefined;
  /** Whether what its Parse meant is not known: its context was changing, or the server's answer did not come. */
  meaningLost = false;
  /** What the pooler answers when it is executed. The server has only a stand-in with the same column. */
  command: Command | undefined = undefined;
  /** What its client's limit was last charged for it. */
  countedBytes = 0;
  private cachedKey: string | undefined;

  constructor(
    /** Undefined when it was too long to keep. */
    public text: string | undefined,
    readonly shape: Shape,
    /** What the pooler knew at the Parse, until the server has said better. */
    public context: Settings,
  ) {}

  /** The size of all that goes into its key. */
  get bytes(): number {
    const { context, text = '', parameterTypes, rowType = '' } = this;
    return context.key.length + text.length + parameterTypes.length + rowType.length;
  }

  /** Equal for two statements when one server-side statement can serve both. */
  get key(): string {
    this.cachedKey ??= [this.context.key, this.text, this.parameterTypes, this.rowType].join('\0');
    return this.cachedKey;
  }

  /** Whether its Parse fixes its meaning and its row description. */
  get fixedAtParse(): boolean {
    return this.shape.plannable || holdsQuery(this.text ?? '');
  }

  /** One to run in its place, with the same parameters and columns. */
  withText(text: string): Statement {
    const { parameterTypes, rowType } = this;
    return Object.assign(new Statement(text, this.shape, this.context), { parameterTypes, rowType });
  }

  /** `parameterTypes`, with an unknown type for each parameter that only the text has. */
  typesOfAllParameters(dialect: Dialect): string {
    const given = this.parameterTypes.slice(2);
    // Those of a PREPARE, or in a function's body, are not the statement's own.
    const written = this.fixedAtParse ? countParameters(this.text ?? '', dialect) : 0;
    const count = Math.max(given.length / 4, written);
    return String.fromCharCode(count >> 8, count & 0xff) + given.padEnd(4 * count, '\0');
  }

  /** Sees the answer to a Describe of a portal that was made from it. */
  onReply(frame: Frame): void {
    this.rowType = frame.type === Backend.RowDescription ? rowTypeOf(this.shape, frame) : '';
  }

  /** Tries to make it repeatable, given when it was parsed. See `fixTimeLiterals`. */
  fixMoment(moment: string): void {
    if (this.text !== undefined) this.text = fixTimeLiterals(this.text, moment) ?? this.text;
  }

  /** Whether parsing it again would give it the same meaning. */
  get repeatable(): boolean {
    return this.text !== undefined && !this.meaningLost && !hasTimeLiteral(this.text);
  }
}
