/** The replies that the pooler makes up, for statements that no server runs. */

import type { Command } from '../sql/command.js';
import { writeCommandComplete, writeReadyForQuery, writeTextColumn, writeTextRow } from '../wire/backend.js';
import type { CompleteRequest } from '../wire/complete-request.js';
import { ErrorResponse } from '../wire/error-response.js';
import { Backend } from '../wire/protocol.js';
import type { MessageWriter } from '../wire/writer.js';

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
