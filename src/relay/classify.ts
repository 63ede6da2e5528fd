import type { ClassifiedRequest } from '../pool/router.js';
import type { Session } from '../session/session.js';
import type { Statement } from '../session/statement.js';
import type { Dialect, Shape } from '../sql/analysis.js';
import { type Command, parseCommand } from '../sql/command.js';
import { recognize, type ShapedText } from '../sql/known-texts.js';
import { TOO_LONG_SHAPE } from '../sql/shapes.js';
import { CompleteRequest } from '../wire/complete-request.js';
import type { Frame } from '../wire/frame.js';
import { readName } from '../wire/frontend.js';
import { Frontend } from '../wire/protocol.js';

/** Says what a client's next message is, once, however often it is held and whoever ends up sending it. */
export class Classifier {
  private shaped: ShapedText | undefined = undefined;
  private dialect: Dialect | undefined = undefined;

  /** Reads the text of a Query or Parse, and leaves the frame behind it. */
  readShape(frame: Frame, dialect: Dialect): Shape {
    if (frame.remaining > 0) return TOO_LONG_SHAPE;
    const start = frame.skipString();
    if (this.shaped === undefined || dialect !== this.dialect) {
      this.shaped = recognize(frame.bytes, start, frame.position - 1, dialect);
      this.dialect = dialect;
    }
    return this.shaped.shape;
  }

  /** The text that `readShape` has read, which lies between these offsets. */
  textOf({ bytes }: Frame, start: number, end: number): string {
    return this.shaped?.text ?? bytes.toString('latin1', start, end);
  }

  /** That of the statement which a message begins, if it is known here. */
  shapeIn(frame: Frame, { dialect, statements }: Session): Shape | undefined {
    const { type } = frame.rewind();
    if (type === Frontend.Parse || type === Frontend.Bind) frame.skipString();
    if (type === Frontend.Bind) return statements.get(readName(frame))?.shape;
    return type === Frontend.Query || type === Frontend.Parse ? this.readShape(frame, dialect) : undefined;
  }

  /** For a client that has no server. Undefined for a message that begins no statement which is known here. */
  classify(frame: Frame, { dialect, statements }: Session): ClassifiedRequest | undefined {
    const { type, bytes } = frame.rewind();
    if (type !== Frontend.Query && type !== Frontend.Parse && type !== Frontend.Bind) return undefined;
    if (type !== Frontend.Query) frame.skipString();
    const statement: Statement | undefined =
      type === Frontend.Bind ? statements.get(readName(frame)) : undefined;
    const textStart = frame.position;
    const shape = type === Frontend.Bind ? statement?.shape : this.readShape(frame, dialect);
    if (shape === undefined) return undefined;
    const command: Command | undefined =
      statement === undefined && shape.command
        ? parseCommand(bytes, textStart, frame.position - 1, dialect)
        : statement?.command;
    // Other clients' messages may be read before this one is routed, so it cannot be shared.
    const complete = new CompleteRequest();
    const kind = shape.plannable ? undefined : shape.begin ? 'begin' : shape.blockStatement && 'rowless';
    return { frame, shape, statement, command, complete: complete.read(frame, kind) ? complete : undefined };
  }

  /** The message has been dealt with, or another has been put in its place. */
  next(): void {
    this.shaped = undefined;
  }
}
