/**
 * One client's connection, once the client library has logged in. It sends what libpq would send for pgbench,
 * and of the replies it reads only errors, and rows that the script asks for.
 */

import { open } from '../../client/client.js';
import type { Conninfo } from '../../client/conninfo.js';
import { DatabaseError, fieldsOf } from '../../client/errors.js';
import { SocketChannel } from '../../daemon/net/socket-channel.js';
import type { ChannelListener } from '../../io/channel.js';
import { setInt32 } from '../../wire/bytes.js';
import { ErrorResponse } from '../../wire/error-response.js';
import type { Frame } from '../../wire/frame.js';
import { Framer, type FrameSink } from '../../wire/framer.js';
import {
  NO_PARAMETER_TYPES,
  writeDescribe,
  writeExecute,
  writeSync,
  writeTerminate,
} from '../../wire/frontend.js';
import { Backend, Frontend, HEADER_BYTES, Status, Target } from '../../wire/protocol.js';
import { frameOf, MessageWriter } from '../../wire/writer.js';
import type { Variables } from '../script/variables.js';
import type { Capture } from './capture.js';

/** As in libpq, a pipeline that has grown to this is sent without being asked for. */
const MAX_UNSENT_BYTES = 64 * 1024;

/** One format code, which is 0. */
const TEXT_RESULTS = 1 << 16;

const DESCRIBE_AND_EXECUTE = frameOf((out) => {
  writeDescribe(out, Target.Portal, '');
  writeExecute(out, '');
}).bytes;

export interface LinkListener {
  /** Every Sync and Query has had its answer. `error` is the first of their errors. */
  onReady(error: DatabaseError | undefined): void;
  /** Nothing follows this. */
  onLost(reason: string): void;
}

class Outgoing extends MessageWriter {
  value(text: string): void {
    const at = this.reserve(4);
    this.utf8(text);
    setInt32(this.buffer, at, this.length - at - 4);
  }

  sendTo(channel: SocketChannel): void {
    channel.writeNow(this.buffer, 0, this.length);
    this.length = 0;
  }
}

export class WireLink implements ChannelListener, FrameSink {
  status: number = Status.Idle;
  /** Takes the rows of what is awaited. */
  capture: Capture | undefined;
  private readonly out = new Outgoing();
  private readonly framer = new Framer(this);
  private owedReadies = 0;
  private awaited = false;
  private error: DatabaseError | undefined;

  private constructor(
    private readonly channel: SocketChannel,
    private listener: LinkListener | undefined,
  ) {
    channel.listener = this;
  }

  static async open(connection: Conninfo, listener: LinkListener): Promise<WireLink> {
    const { socket, unread } = await open(connection, {});
    const link = new WireLink(SocketChannel.adopt(socket), listener);
    link.owedReadies = 1;
    link.onData(unread, unread.length);
    return link;
  }

  query(text: string): void {
    this.out.begin(Frontend.Query).utf8(text).byte(0).end();
    this.owedReadies++;
  }

  parse(statement: string, text: string): void {
    this.out.begin(Frontend.Parse).string(statement).utf8(text).byte(0).raw(NO_PARAMETER_TYPES).end();
  }

  /** A variable that has no value is sent as NULL. */
  execute(statement: string, names: readonly string[], variables: Variables): void {
    const { out } = this;
    out.begin(Frontend.Bind).byte(0).string(statement).uint16(0).uint16(names.length);
    for (const name of names) {
      const value = variables.text(name);
      if (value === undefined) out.int32(-1);
      else out.value(value);
    }
    out.int32(TEXT_RESULTS).end();
    out.bytes(DESCRIBE_AND_EXECUTE);
    if (out.size >= MAX_UNSENT_BYTES) out.sendTo(this.channel);
  }

  sync(): void {
    writeSync(this.out);
    this.owedReadies++;
  }

  /** Sends what has been written, which must end with a Query or a Sync. */
  send(): void {
    this.awaited = true;
    this.out.sendTo(this.channel);
  }

  close(): void {
    const orderly = this.out.size === 0 && this.owedReadies === 0;
    this.listener = undefined;
    this.framer.stop();
    if (orderly) {
      writeTerminate(this.out);
      this.out.sendTo(this.channel);
    }
    this.channel.destroy();
  }

  gather(type: number, size: number): number {
    return type === Backend.DataRow && this.capture === undefined ? HEADER_BYTES : size;
  }

  onMessage(frame: Frame): boolean {
    switch (frame.type) {
      case Backend.ReadyForQuery:
        this.status = frame.byte();
        if (--this.owedReadies === 0 && this.awaited) this.onAnswered();
        break;
      case Backend.ErrorResponse: {
        const response = ErrorResponse.read(frame);
        const error = new DatabaseError(fieldsOf(response));
        if (response.fatal) this.lose(describeError(error));
        else this.error ??= error;
        break;
      }
      case Backend.CopyInResponse:
      case Backend.CopyOutResponse:
        this.lose('COPY is not supported in a script');
        break;
      default:
        this.capture?.read(frame);
    }
    return true;
  }

  onRest(): void {}

  onData(chunk: Buffer, length: number): void {
    try {
      this.framer.push(chunk, length);
    } catch (error) {
      this.lose((error as Error).message);
    }
  }

  onDrain(): void {}

  onEnd(): void {
    this.onClose(undefined);
  }

  onClose(error: Error | undefined): void {
    this.lose(`the connection was lost${error ? `: ${error.message}` : ''}`);
  }

  private onAnswered(): void {
    const { error } = this;
    this.error = undefined;
    this.awaited = false;
    this.listener?.onReady(error);
  }

  private lose(reason: string): void {
    const { listener } = this;
    if (listener === undefined) return;
    this.close();
    listener.onLost(reason);
  }
}

export const DEADLOCK = '40P01';

export function isRetryable({ code }: DatabaseError): boolean {
  return code === '40001' || code === DEADLOCK;
}

export function describeError({ fields, message }: DatabaseError): string {
  return `${fields.severity}:  ${message}`;
}
