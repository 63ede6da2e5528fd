/** The start-up of one connection, from its first message to its first ReadyForQuery. */

import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import { Prover } from '../auth/prover.js';
import { AuthError } from '../auth/request.js';
import { StartupFlow } from '../auth/startup-flow.js';
import { ErrorResponse } from '../wire/error-response.js';
import { Frame, NO_BYTES } from '../wire/frame.js';
import { writePassword } from '../wire/frontend.js';
import { Backend, HEADER_BYTES, ProtocolError, toBytes, toText } from '../wire/protocol.js';
import { writeStartupMessage } from '../wire/startup.js';
import type { Tracer } from '../wire/tracer.js';
import { MessageWriter } from '../wire/writer.js';
import { channelBindingData } from './certificate.js';
import { type ConnectionSettings, defaultHost, type Endpoint } from './connection-settings.js';
import { DatabaseError, fieldsOf, type ServerFields } from './errors.js';
import { lookUpPassword } from './password-file.js';
import { readChunk } from './transport.js';

const MAX_LOGIN_MESSAGE_BYTES = 1024 * 1024;

export interface Greeting {
  readonly parameters: Map<string, string>;
  /** The body of BackendKeyData. */
  readonly cancelKey: Buffer;
  readonly protocol: number;
  /** The first ReadyForQuery, and whatever has come behind it. */
  readonly unread: Buffer;
}

export class Login {
  private flow: StartupFlow | undefined;
  private unread: Buffer = NO_BYTES;

  constructor(
    private readonly socket: Socket,
    private readonly settings: ConnectionSettings,
    private readonly signal: AbortSignal,
    private readonly tracer: Tracer | undefined,
  ) {}

  /** Whether the server has accepted the user, so that a refusal is not about how it connected. */
  get authenticated(): boolean {
    return this.flow?.authenticated ?? false;
  }

  async run(endpoint: Endpoint, onNotice: ((notice: ServerFields) => void) | undefined): Promise<Greeting> {
    const { user, database, parameters: others, maxProtocol } = this.settings;
    const { prover, note } = this.proverFor(endpoint);
    const startup = [['user', user], ['database', database], ...others].map(
      ([name = '', value = '']) => [name, toBytes(value)] as const,
    );
    this.send((out) => writeStartupMessage(out, new Map(startup), maxProtocol));

    const flow = new StartupFlow(prover, this.settings);
    this.flow = flow;
    for (;;) {
      const frame = await this.next();
      const step = flow.receive(frame);
      if (step.kind === 'refused') throw new DatabaseError(fieldsOf(step.error));
      if (step.kind === 'notice') onNotice?.(fieldsOf(ErrorResponse.read(frame)));
      if (step.kind === 'respond') await this.respond(step.response, note);
      if (step.kind === 'ready') {
        const { cancelKey, protocol } = flow;
        const parameters = new Map(Array.from(flow.parameters, ([name, value]) => [name, toText(value)]));
        return { parameters, cancelKey, protocol, unread: Buffer.concat([frame.bytes, this.unread]) };
      }
    }
  }

  private proverFor({ host, address, port }: Endpoint): { prover: Prover; note: string | undefined } {
    const { socket, settings } = this;
    const { user, database, channelBinding } = settings;
    const name = host === defaultHost() ? 'localhost' : host || (address ?? '');
    const { password, note } = settings.password
      ? { password: settings.password, note: undefined }
      : lookUpPassword(settings.passwordFile, [name, String(port), database, user]);
    const prover = new Prover(
      user,
      password === undefined ? { kind: 'none' } : { kind: 'password', password },
    );
    if (channelBinding !== 'disable') {
      const data = socket instanceof TLSSocket ? channelBindingData(socket) : undefined;
      const required = channelBinding === 'require';
      const unbindable = socket instanceof TLSSocket && data === undefined;
      if (required || !unbindable) prover.binding = { data, required };
    }
    return { prover, note };
  }

  private async respond(pending: Promise<Buffer | undefined>, note: string | undefined): Promise<void> {
    const response = await pending.catch((error: unknown) => {
      throw error instanceof AuthError && note
        ? new AuthError(error.code, `${error.message}; ${note}`)
        : error;
    });
    if (response !== undefined) this.send((out) => writePassword(out, response));
  }

  private send(write: (out: MessageWriter) => void): void {
    const out = new MessageWriter();
    write(out);
    this.tracer?.sent(out.toBuffer());
    this.socket.write(out.toBuffer());
  }

  private async next(): Promise<Frame> {
    for (;;) {
      const { unread } = this;
      const size = unread.length < HEADER_BYTES ? HEADER_BYTES : 1 + unread.readInt32BE(1);
      if (size < HEADER_BYTES || size > MAX_LOGIN_MESSAGE_BYTES) {
        throw new ProtocolError('the server does not speak the PostgreSQL protocol');
      }
      if (unread.length >= size) {
        const frame = Frame.ofBody(unread.subarray(0, size));
        this.unread = unread.subarray(size);
        frame.type = frame.byte();
        // The conversation traces the ReadyForQuery, when it reads it.
        if (frame.type !== Backend.ReadyForQuery) this.tracer?.received(frame.bytes);
        return frame.rewind();
      }
      this.unread = Buffer.concat([unread, await readChunk(this.socket, this.signal)]);
    }
  }
}
