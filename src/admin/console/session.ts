/**
 * One connection to the console. It lives in a worker, speaks both query protocols, and has the supervisor run each
 * command. While a command runs or its rows wait for the client to read, later messages are held.
 */

import type { Activity, ClientConnection, ClientInfo } from '../../frontend/client-connection.js';
import type { Channel } from '../../io/channel.js';
import { Connection } from '../../io/connection.js';
import {
  writeBackendKeyData,
  writeCommandComplete,
  writeParameterStatus,
  writeReadyForQuery,
} from '../../wire/backend.js';
import { CANCELED, ErrorResponse, SqlState } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import type { HeldInput } from '../../wire/framer.js';
import { checkFrontendHeader, isCopyMessage, readName } from '../../wire/frontend.js';
import { Backend, Frontend, MAX_NAME_BYTES, ProtocolError, Status, toText } from '../../wire/protocol.js';
import { type Command, parseCommands, tagOf, waits } from './command.js';
import type { Outcome, Result } from './console.js';
import { writeColumns, writeRow } from './encoding.js';
import { PARAMETERS } from './identity.js';
import { CommandError } from './lexer.js';
import { columnsOf, type Portal, Prepared } from './prepared.js';

const MAX_MESSAGE_BYTES = 16 * 1024;
/** Rows are encoded only this far ahead of what the client has taken. */
const MAX_UNSENT_BYTES = 64 * 1024;

/** What another process needs in order to go on with a console. */
export interface ConsoleRecord {
  readonly applicationName: string;
  readonly statements: readonly (readonly [name: string, text: string])[];
}

/** AuthenticationOk has been sent, and `start` does the rest. */
export class ConsoleSession extends Connection implements ClientConnection {
  private readonly prepared = new Prepared(this.out);
  /** 'skipping' follows an error in the extended protocol, and lasts until Sync. */
  private state: 'ready' | 'running' | 'skipping' | 'closed' = 'ready';
  private inputEnded = false;
  private requestAtMs = 0;
  /** Set while a command waits for servers to close. */
  private stopWaiting: (() => void) | undefined;
  /** Set while rows wait for the client. */
  private sendMore: (() => void) | undefined;

  constructor(
    channel: Channel,
    private readonly info: ClientInfo,
    private readonly now: () => number,
    private readonly run: (text: string) => Promise<Outcome>,
    private applicationName: string,
  ) {
    super(channel);
  }

  start(early: Buffer): void {
    for (const [name, value] of Object.entries(PARAMETERS)) writeParameterStatus(this.out, name, value);
    writeBackendKeyData(this.out, this.info.cancelKey);
    this.ready();
    this.onData(early, early.length);
  }

  activity(): Activity {
    const { requestAtMs, applicationName } = this;
    const state = this.state === 'running' ? 'active' : 'idle';
    return { state, requestAtMs, applicationName, preparedStatements: this.prepared.statements.size };
  }

  /** What was ordered stays in force. */
  cancel(done: () => void): void {
    this.stopWaiting?.();
    done();
  }

  close(reason: string, error?: ErrorResponse): void {
    if (this.closed) return;
    this.state = 'closed';
    this.framer.stop();
    error?.write(this.out);
    this.out.flush();
    this.channel.end();
    this.stopWaiting?.();
    this.sendMore?.();
    this.info.onClosed(reason, error);
  }

  get input(): HeldInput {
    return this.framer;
  }

  get canMove(): boolean {
    return (
      this.state === 'ready' && this.prepared.portals.size === 0 && !this.inputEnded && !this.out.backedUp
    );
  }

  beginTransit(transit: Connection['transit']): void {
    this.transit = transit;
  }

  /** Leaves its channel as it is, for another process to serve. Returns the input that was not acted on. */
  abandon(reason: string): Buffer {
    if (!this.closed) this.info.onClosed(reason, undefined);
    this.state = 'closed';
    return this.takeInput();
  }

  record(): ConsoleRecord {
    const statements = Array.from(
      this.prepared.statements,
      ([name, command]) => [name, command?.text ?? ''] as const,
    );
    return { applicationName: this.applicationName, statements };
  }

  /** Takes the place of `start`. */
  restore({ applicationName, statements }: ConsoleRecord): void {
    this.applicationName = applicationName;
    for (const [name, text] of statements) this.prepared.statements.set(name, parseCommands(text)[0]);
  }

  gather(type: number, size: number): number {
    checkFrontendHeader(type, size);
    if (size > MAX_MESSAGE_BYTES)
      throw new ProtocolError(`a message to the console can have at most ${MAX_MESSAGE_BYTES} bytes`);
    return size;
  }

  onMessage(frame: Frame): boolean {
    if (this.state === 'running' || this.out.backedUp || this.transit !== undefined) return false;
    this.requestAtMs = this.now();
    if (frame.type === Frontend.Terminate) this.close('client close request');
    else if (frame.type === Frontend.Sync) this.ready();
    else if (this.state === 'ready') {
      try {
        this.dispatch(frame);
      } catch (error) {
        this.fail(error, 'skipping');
      }
    }
    if (this.out.size > MAX_UNSENT_BYTES) this.out.flush();
    return true;
  }

  /** Every message is gathered whole. */
  onRest(): void {}

  /** What the client has sent is still answered, but nothing is waited for on its behalf. */
  onEnd(): void {
    this.inputEnded = true;
    this.stopWaiting?.();
    this.closeIfDone();
  }

  onClose(error: Error | undefined): void {
    this.close(error?.message ?? 'client unexpected eof');
  }

  override onDrain(): void {
    super.onDrain();
    this.sendMore?.();
    this.closeIfDone();
  }

  protected onFault(error: unknown): void {
    const violation = error instanceof ProtocolError;
    const message = violation ? error.message : `internal error: ${error}`;
    const code = violation ? SqlState.ProtocolViolation : SqlState.InternalError;
    this.close(message, ErrorResponse.of('FATAL', code, message));
  }

  private get closed(): boolean {
    return this.state === 'closed';
  }

  private dispatch(frame: Frame): void {
    switch (frame.type) {
      case Frontend.Query:
        this.occupy(this.query(toText(frame.string())));
        break;
      case Frontend.Parse:
        this.prepared.parse(frame);
        break;
      case Frontend.Bind:
        this.prepared.bind(frame);
        break;
      case Frontend.Describe:
        this.prepared.describe(frame);
        break;
      case Frontend.Close:
        this.prepared.close(frame);
        break;
      case Frontend.Execute:
        this.occupy(this.execute(this.prepared.portals.find(readName(frame)), frame.int32()));
        break;
      default:
        if (frame.type !== Frontend.Flush && !isCopyMessage(frame.type))
          throw new ProtocolError('the console has no functions to call');
    }
  }

  /** Holds later messages until the work is done. */
  private occupy(work: Promise<void>): void {
    this.state = 'running';
    work
      .catch((error) => this.fail(error, 'skipping'))
      .then(() => {
        if (this.state === 'running') this.state = 'ready';
        this.resume();
        this.closeIfDone();
      })
      .catch((error) => this.onFault(error));
  }

  private async query(text: string): Promise<void> {
    this.prepared.statements.delete('');
    try {
      const commands = parseCommands(text);
      if (commands.length === 0) this.out.begin(Backend.EmptyQueryResponse).end();
      for (const command of commands) {
        if (this.closed) return;
        const rows = await this.ask(command);
        if (command.kind === 'show') writeColumns(this.out, command.table.columns, []);
        await this.execute({ command, formats: [], rows }, 0);
      }
    } catch (error) {
      this.fail(error, this.state);
    }
    this.prepared.portals.clear();
    writeReadyForQuery(this.out, Status.Idle);
  }

  private async execute(portal: Portal, maxRows: number): Promise<void> {
    const { out } = this;
    const { command, formats } = portal;
    if (command === undefined) return out.begin(Backend.EmptyQueryResponse).end();
    const rows = portal.rows ?? (await this.ask(command));
    const count = maxRows > 0 ? maxRows : rows.length;
    portal.rows = rows.slice(count);
    for (const row of rows.slice(0, count)) {
      writeRow(out, columnsOf(command), formats, row);
      if (out.size > MAX_UNSENT_BYTES) out.flush();
      if (out.backedUp) await this.drained();
      if (this.closed) return;
    }
    if (portal.rows.length > 0) out.begin(Backend.PortalSuspended).end();
    else writeCommandComplete(out, tagOf(command));
  }

  private async ask(command: Command): Promise<Result['rows']> {
    const outcome = await new Promise<Outcome>((resolve, reject) => {
      this.run(command.text).then(resolve, reject);
      if (waits(command))
        this.stopWaiting = (): void => reject(new CommandError(CANCELED.message, CANCELED.code));
      if (this.inputEnded) this.stopWaiting?.();
    }).finally(() => {
      this.stopWaiting = undefined;
    });
    if ('error' in outcome) throw new CommandError(outcome.error, outcome.code);
    for (const { message, detail } of outcome.notices)
      ErrorResponse.of('NOTICE', SqlState.Success, message, detail).write(this.out);
    if (command.kind === 'courtesy' && command.key === 'application_name')
      this.applicationName = command.value.slice(0, MAX_NAME_BYTES);
    return outcome.rows;
  }

  private async drained(): Promise<void> {
    if (this.closed) return;
    await new Promise<void>((resolve) => {
      this.sendMore = resolve;
    });
    this.sendMore = undefined;
  }

  /** Tells the client of a CommandError, and throws anything else again. */
  private fail(error: unknown, next: ConsoleSession['state']): void {
    if (this.closed) return;
    if (!(error instanceof CommandError)) throw error;
    // A faulty file can put a NUL into a message, which would end the field early.
    ErrorResponse.of('ERROR', error.code, error.message.replaceAll('\0', '')).write(this.out);
    this.state = next;
  }

  private ready(): void {
    this.state = 'ready';
    this.prepared.portals.clear();
    writeReadyForQuery(this.out, Status.Idle);
  }

  private closeIfDone(): void {
    if (this.inputEnded && this.state !== 'running' && !this.framer.held) this.close('client unexpected eof');
  }
}
