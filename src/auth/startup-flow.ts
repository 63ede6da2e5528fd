/**
 * The connecting side of the protocol's start-up flow, from the start-up message to the first ReadyForQuery. It does no
 * I/O: it is given the server's messages one by one, and says what to do about each.
 *
 *   authenticating -- Authentication --> proving -- answered --> authenticating
 *                                        proving -- Ok holds --> authenticated -- ReadyForQuery
 *
 * Nothing of a session is taken before the prover has accepted the Ok, so a server cannot skip its own proof.
 */

import { ErrorResponse } from '../wire/error-response.js';
import { type Frame, NO_BYTES } from '../wire/frame.js';
import { Backend, PROTOCOL_3_0, ProtocolError } from '../wire/protocol.js';
import type { Prover } from './prover.js';
import { AuthCode } from './request.js';

export interface ProtocolRange {
  readonly minProtocol: number;
  /** The version of the start-up message. */
  readonly maxProtocol: number;
}

export type StartupStep =
  /** The message has been noted. */
  | { readonly kind: 'continue' }
  /** It came while a response is being worked out, and is to be given again after that. */
  | { readonly kind: 'wait' }
  /** `response` is the body of the password message to send, if any. */
  | { readonly kind: 'respond'; readonly response: Promise<Buffer | undefined> }
  /** The frame is still unread. */
  | { readonly kind: 'notice' | 'ready' }
  | { readonly kind: 'refused'; readonly error: ErrorResponse };

export class StartupFlow {
  /** What the server has reported, as byte strings. */
  readonly parameters = new Map<string, string>();
  /** The body of BackendKeyData. */
  cancelKey: Buffer = NO_BYTES;
  protocol: number;
  private state: 'authenticating' | 'proving' | 'authenticated' = 'authenticating';

  /** Without `range`, the version is 3.0 and is not negotiated. */
  constructor(
    private readonly prover: Prover,
    private readonly range?: ProtocolRange,
  ) {
    this.protocol = range?.maxProtocol ?? PROTOCOL_3_0;
  }

  get authenticated(): boolean {
    return this.state === 'authenticated';
  }

  /** Throws a ProtocolError at a message that is out of place. */
  receive(frame: Frame): StartupStep {
    const { type } = frame;
    const { authenticated, range } = this;
    if (type === Backend.ErrorResponse) return { kind: 'refused', error: ErrorResponse.read(frame) };
    if (this.state === 'proving') return { kind: 'wait' };
    if (type === Backend.NoticeResponse) return { kind: 'notice' };
    if (type === Backend.Authentication && !authenticated)
      return { kind: 'respond', response: this.prove(frame.int32(), frame.rest()) };
    if (type === Backend.ReadyForQuery && authenticated) return { kind: 'ready' };

    if (type === Backend.NegotiateProtocolVersion && !authenticated && range) this.negotiate(frame, range);
    else if (type === Backend.ParameterStatus && authenticated)
      this.parameters.set(frame.string(), frame.string());
    else if (type === Backend.BackendKeyData && authenticated) this.cancelKey = frame.rest();
    else throw new ProtocolError(`unexpected message type ${type} during start-up`);
    return { kind: 'continue' };
  }

  private negotiate(frame: Frame, { minProtocol, maxProtocol }: ProtocolRange): void {
    const minor = frame.int32() & 0xffff;
    this.protocol = PROTOCOL_3_0 | minor;
    if (this.protocol < minProtocol || this.protocol > maxProtocol)
      throw new ProtocolError(`the server speaks protocol 3.${minor}, which was not asked for`);
  }

  private async prove(code: number, data: Buffer): Promise<Buffer | undefined> {
    this.state = 'proving';
    const response = await this.prover.respond({ code, data });
    this.state = code === AuthCode.Ok ? 'authenticated' : 'authenticating';
    return response;
  }
}
