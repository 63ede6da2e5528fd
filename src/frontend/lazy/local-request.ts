/** A whole request for a statement that the pooler carries out itself: its values, and its reply. */

import { isUtf8 } from 'node:buffer';
import type { ClassifiedRequest } from '../../pool/router.js';
import type { Session } from '../../session/session.js';
import type { BlockStatement, Operand } from '../../sql/block-statement.js';
import { numbersIn } from '../../sql/command.js';
import { literalValue } from '../../sql/masked-text.js';
import { scanKey, spanOf } from '../../sql/scanner.js';
import { writeCommandComplete, writeTextColumns, writeTextRow } from '../../wire/backend.js';
import type { CompleteRequest } from '../../wire/complete-request.js';
import { Frame } from '../../wire/frame.js';
import { NO_PARAMETER_TYPES } from '../../wire/frontend.js';
import { Backend, ProtocolError } from '../../wire/protocol.js';
import type { MessageWriter } from '../../wire/writer.js';

const PLAIN_TEXT = /^[ -~\t\n\r]*$/;
/** It reads the same as text, and is an integer to every server. */
const PLAIN_INTEGER = /^(?:0|[1-9]\d{0,8})$/;
const TRUE = /^(?:t|true|on|y|yes|1)$/i;

/** Not given, text, varchar and unknown; not given and bool. */
const TEXT_TYPES: readonly number[] = [0, 25, 1043, 705];
const BOOLEAN_TYPES: readonly number[] = [0, 16];
const NONE: readonly never[] = [];

/** What a server is given to run the statement later. */
export interface Sent {
  readonly text: string;
  readonly types: string;
}

export function sentIn({ frame: { bytes }, statement }: ClassifiedRequest, complete: CompleteRequest): Sent {
  if (statement !== undefined) return { text: statement.text ?? '', types: statement.parameterTypes };
  const { simple, textStart, textEnd, bindStart } = complete;
  const typed = !simple && bindStart - textEnd > 1 + NO_PARAMETER_TYPES.length;
  return {
    text: bytes.toString('latin1', textStart, textEnd),
    types: typed ? bytes.toString('latin1', textEnd + 1, bindStart) : NO_PARAMETER_TYPES,
  };
}

/** Whether every server would accept these bytes, and keep them as they are. */
export function isPlain(text: string, { reported }: Session): boolean {
  if (PLAIN_TEXT.test(text)) return true;
  const utf8 = reported.get('client_encoding') === 'UTF8' && reported.get('server_encoding') === 'UTF8';
  return utf8 && !text.includes('\0') && isUtf8(Buffer.from(text, 'latin1'));
}

export class LocalRequest {
  /** All that follows the two names of its Bind. Undefined for one with no parameters. */
  rest: string | undefined = undefined;
  private formats: readonly number[] = NONE;
  private values: readonly (string | null)[] = NONE;
  private resultFormats: readonly number[] = NONE;
  /** What each parameter has been taken for. */
  private readonly uses: (readonly number[])[] = [];
  private scanned: Buffer | undefined = undefined;

  private constructor(
    private readonly session: Session,
    private readonly complete: CompleteRequest,
    private readonly statement: BlockStatement,
    readonly sent: Sent,
  ) {}

  /** Undefined if a server might refuse it. */
  static of(
    request: ClassifiedRequest,
    complete: CompleteRequest,
    statement: BlockStatement,
    session: Session,
  ): LocalRequest | undefined {
    const local = new LocalRequest(session, complete, statement, sentIn(request, complete));
    const wellFormed =
      complete.simple || complete.plainBindFormat() === 0 || local.readBind(request.frame.bytes);
    return wellFormed && isPlain(local.sent.text, session) ? local : undefined;
  }

  /** Whether it has just the parameters that have been asked for. */
  get exhausted(): boolean {
    const { values, uses } = this;
    return this.declared <= values.length && values.every((_, at) => uses[at] !== undefined);
  }

  /** Undefined for NULL, and for what only a server can read. */
  text(operand: Operand): string | undefined {
    const value = this.valueOf(operand, TEXT_TYPES);
    return value !== undefined && isPlain(value, this.session) ? value : undefined;
  }

  isTrue(operand: Operand): boolean {
    const value = this.valueOf(operand, BOOLEAN_TYPES) ?? '';
    const binary = operand.from === 'parameter' && formatAt(this.formats, operand.position) === 1;
    return binary ? value === '\x01' : TRUE.test(value);
  }

  /** All but the ReadyForQuery. `row` has a value for each call of set_config. */
  reply(out: MessageWriter, tag: string, row: readonly string[]): void {
    const { statement, resultFormats } = this;
    const { simple, described, textStart } = this.complete;
    if (!simple && textStart >= 0) out.begin(Backend.ParseComplete).end();
    if (!simple) out.begin(Backend.BindComplete).end();
    if (statement.kind === 'set_config') {
      const columns = statement.calls.map(({ column }, at) => [column, formatAt(resultFormats, at)] as const);
      if (simple || described) writeTextColumns(out, columns);
      writeTextRow(out, ...row);
    } else if (!simple && described) {
      out.begin(Backend.NoData).end();
    }
    writeCommandComplete(out, tag);
  }

  private get declared(): number {
    return (this.sent.types.length - NO_PARAMETER_TYPES.length) / 4;
  }

  private valueOf(operand: Operand, types: readonly number[]): string | undefined {
    if (operand.from === 'word') return operand.text;
    const { from, position } = operand;
    if (from === 'parameter') {
      const type = position >= 0 && position < this.declared ? this.typeAt(position) : 0;
      if (!types.includes(type) || (this.uses[position] ?? types) !== types) return undefined;
      this.uses[position] = types;
      return this.values[position] ?? undefined;
    }
    // Nothing else is scanned while one request is being read.
    if (this.scanned === undefined) {
      this.scanned = Buffer.from(this.sent.text, 'latin1');
      if (scanKey(this.scanned, 0, this.scanned.length, this.session.dialect, false) === undefined)
        return undefined;
    }
    if (from === 'integer') return PLAIN_INTEGER.exec(numbersIn(this.scanned)[position] ?? '')?.[0];
    const span = spanOf(position);
    // An escape may be refused, or draw a warning.
    return span.backslashEscapes && this.sent.text.includes('\\')
      ? undefined
      : literalValue(this.scanned, span);
  }

  private typeAt(position: number): number {
    return Buffer.from(this.sent.types, 'latin1').readUInt32BE(NO_PARAMETER_TYPES.length + 4 * position);
  }

  private readBind(bytes: Buffer): boolean {
    const { statement } = this;
    const { bindRestStart, bindEnd } = this.complete;
    const frame = Frame.ofBody(bytes);
    const list = <Item>(read: () => Item): Item[] => {
      const items: Item[] = [];
      for (let count = frame.uint16(); count > 0; count--) items.push(read());
      return items;
    };
    frame.position = bindRestStart;
    frame.end = bindEnd;
    try {
      this.formats = list(() => frame.uint16());
      this.values = list(() => frame.value());
      this.resultFormats = list(() => frame.uint16());
      frame.expectEnd();
    } catch (error) {
      if (error instanceof ProtocolError) return false;
      throw error;
    }
    this.rest = bytes.toString('latin1', bindRestStart, bindEnd);
    const columns = statement.kind === 'set_config' ? statement.calls.length : 1;
    return areFormats(this.formats, this.values.length) && areFormats(this.resultFormats, columns);
  }
}

/** One format is for all. */
function formatAt(formats: readonly number[], at: number): number {
  return formats[formats.length === 1 ? 0 : at] ?? 0;
}

function areFormats(formats: readonly number[], count: number): boolean {
  return (formats.length <= 1 || formats.length === count) && formats.every((format) => format <= 1);
}
