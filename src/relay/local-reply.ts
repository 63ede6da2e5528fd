/** The replies that the pooler makes up, for statements that no server runs. */

import type { ClassifiedRequest } from '../pool/router.js';
import { UnnamedStatement } from '../server/unnamed-statement.js';
import { Statement } from '../session/statement.js';
import type { Command } from '../sql/command.js';
import { writeCommandComplete, writeReadyForQuery, writeTextColumn, writeTextRow } from '../wire/backend.js';
import { uint16At } from '../wire/bytes.js';
import type { CompleteRequest } from '../wire/complete-request.js';
import { ErrorResponse } from '../wire/error-response.js';
import { NO_PARAMETER_TYPES } from '../wire/frontend.js';
import { Backend } from '../wire/protocol.js';
import type { MessageWriter } from '../wire/writer.js';
import type { Link } from './link.js';

/** A server may refuse any other byte, even in a comment or where it looks like white space. */
const PLAIN_TEXT = /^[ -~\t\n\r]*$/;

/** What of a request bears on its reply. Unlike a `CompleteRequest`, it may be kept. */
export interface RequestForm {
  readonly simple: boolean;
  readonly parses: boolean;
  readonly described: boolean;
  readonly format: number;
}

/** A statement with one text column and one row, or with neither. */
export interface LocalStatement {
  readonly tag: string;
  readonly column?: string;
}

export const QUERY_FORM: RequestForm = { simple: true, parses: false, described: false, format: 0 };

/** Undefined for a Bind with parameters or an unknown format, which is for a server to refuse. */
export function formOf(request: CompleteRequest): RequestForm | undefined {
  if (request.simple) return QUERY_FORM;
  const format = request.plainBindFormat();
  if (format === undefined || format > 1) return undefined;
  return { simple: false, parses: request.textStart >= 0, described: request.described, format };
}

/**
 * Takes a whole BEGIN or COMMIT off a client's hands, and extends its frame over it. Undefined, with nothing changed, if a
 * server might refuse it.
 */
export function takeWhole(
  link: Link,
  { frame, shape, statement, complete }: ClassifiedRequest,
): RequestForm | undefined {
  const form = complete && formOf(complete);
  if (complete === undefined || form === undefined) return undefined;
  const { textStart, textEnd } = complete;
  const typed = form.parses
    ? uint16At(frame.bytes, textEnd + 1) > 0
    : statement !== undefined && statement.parameterTypes !== NO_PARAMETER_TYPES;
  const text = statement === undefined ? link.classifier.textOf(frame, textStart, textEnd) : '';
  if (typed || !PLAIN_TEXT.test(text)) return undefined;

  if (form.simple) link.unnamed = undefined;
  else if (form.parses)
    link.unnamed = UnnamedStatement.usedElsewhere(new Statement(text, shape, link.session.context));
  frame.end = complete.end;
  return form;
}

export function statementOf(command: Command): Required<LocalStatement> {
  return command.kind === 'show' ? { tag: 'SHOW', column: command.name } : { tag: 'WAIT', column: 'status' };
}

/** What a server is given to parse, bind and describe in a command's place. */
export function standInFor(command: Command): string {
  return `SELECT NULL::pg_catalog.text AS "${statementOf(command).column}"`;
}

/** What a Query gets before its ReadyForQuery, or with `described`, what an Execute does. */
export function writeResult(
  out: MessageWriter,
  { tag, column }: LocalStatement,
  value: string,
  described: boolean,
): void {
  if (column !== undefined && !described) writeTextColumn(out, column);
  if (column !== undefined) writeTextRow(out, value);
  writeCommandComplete(out, tag);
}

/** The whole reply to a request. `status` is that of the transaction afterwards, unless the request has no Sync. */
export function writeReply(
  out: MessageWriter,
  { simple, parses, described, format }: RequestForm,
  statement: LocalStatement,
  outcome: string | ErrorResponse,
  status: number | undefined,
): void {
  if (parses) out.begin(Backend.ParseComplete).end();
  if (!simple) out.begin(Backend.BindComplete).end();
  if (!simple && described) {
    if (statement.column === undefined) out.begin(Backend.NoData).end();
    else writeTextColumn(out, statement.column, format);
  }
  if (outcome instanceof ErrorResponse) outcome.write(out);
  else writeResult(out, statement, outcome, !simple);
  if (status !== undefined) writeReadyForQuery(out, status);
}
