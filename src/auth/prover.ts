/** The client's side of a login to a server. Once SCRAM has begun, the server must prove itself too. */

import type { Credentials } from './credentials.js';
import { MD5_SALT_BYTES, md5Answer, md5Hash } from './md5.js';
import { AuthCode, AuthError, type AuthRequest, protocolViolation } from './request.js';
import {
  BOUND_HEADER,
  BOUND_MECHANISM,
  deriveKeys,
  hmac,
  MAX_ITERATIONS,
  MECHANISM,
  maskWithSignature,
  randomNonce,
  type ScramKeys,
  sameBytes,
  sha256,
  transcriptOf,
} from './scram.js';
import {
  encodeInitialResponse,
  parseServerFinal,
  parseServerFirst,
  type ServerFirst,
} from './scram-messages.js';

const UNSUPPORTED_METHODS: ReadonlyMap<number, string> = new Map([
  [2, 'Kerberos'],
  [7, 'GSSAPI'],
  [9, 'SSPI'],
]);

const HELD: Readonly<Record<Credentials['kind'], string>> = {
  none: 'no password is known',
  password: 'only a password is known',
  md5: 'only an MD5 hash is known',
  scram: 'only SCRAM keys are known',
};

/** Named for the message that is awaited. */
type State =
  | { readonly kind: 'method' | 'server-first' | 'ok' | 'nothing' }
  | { readonly kind: 'server-final'; readonly signature: Buffer };

/** The client's choices in a SCRAM exchange. Tests fix them to replay published vectors. */
export interface ScramOpening {
  readonly name: string;
  readonly nonce: string;
}

export interface ChannelBinding {
  /** The hash of the server's certificate. Undefined without TLS. */
  readonly data: Buffer | undefined;
  /** Whether a server that does not prove itself over this very channel is refused. */
  readonly required: boolean;
}

export class Prover {
  /** To be set before the first request. Without it, the channel is not bound. */
  binding: ChannelBinding | undefined;
  /** The GS2 header, with the binding data behind it. */
  private channel = '';
  private readonly user: string;
  private credentials: Credentials;
  private readonly fetchPassword: (() => Promise<string>) | undefined;
  private readonly nonce: string;
  private readonly clientFirstBare: string;
  private state: State = { kind: 'method' };

  // The name is left empty because PostgreSQL takes it from the start-up message.
  /** A function is called only if the server asks for a password. */
  constructor(
    user: string,
    credentials: Credentials | (() => Promise<string>),
    opening: ScramOpening = { name: '', nonce: randomNonce() },
  ) {
    this.user = user;
    this.credentials = typeof credentials === 'function' ? { kind: 'none' } : credentials;
    this.fetchPassword = typeof credentials === 'function' ? credentials : undefined;
    this.nonce = opening.nonce;
    this.clientFirstBare = `n=${opening.name},r=${opening.nonce}`;
  }

  /**
   * Returns the body of the 'p' message to send, if any. Every request must come through here, Ok included,
   * and the login holds only once Ok has resolved. The data is read before this call returns its promise.
   */
  async respond({ code, data }: AuthRequest): Promise<Buffer | undefined> {
    // Nothing is awaited after a failure or while keys are derived, so an early Ok cannot slip through.
    const state = this.state;
    this.state = { kind: 'nothing' };
    if (state.kind === 'method' && this.binding?.required && !this.canBind(code, data)) {
      throw new AuthError(
        '28000',
        'channel binding is required, but the server does not offer it on this connection',
      );
    }
    if (code === AuthCode.Ok) {
      if (state.kind === 'method' || state.kind === 'ok') return undefined;
      throw protocolViolation('the server accepted the login before the exchange was complete');
    }
    if (state.kind === 'method') return this.begin(code, Buffer.from(data));
    if (state.kind === 'server-first' && code === AuthCode.SaslContinue)
      return this.prove(parseServerFirst(data));
    if (state.kind === 'server-final' && code === AuthCode.SaslFinal) {
      if (!sameBytes(parseServerFinal(data), state.signature)) {
        throw new AuthError('28000', "the server's SCRAM signature is wrong");
      }
      this.state = { kind: 'ok' };
      return undefined;
    }
    throw protocolViolation(`unexpected authentication request ${code} from the server`);
  }

  private async begin(code: number, data: Buffer): Promise<Buffer> {
    if (this.fetchPassword) this.credentials = { kind: 'password', password: await this.fetchPassword() };
    switch (code) {
      case AuthCode.Cleartext:
        return this.answerCleartext();
      case AuthCode.Md5:
        return this.answerMd5(data);
      case AuthCode.Sasl:
        return this.openScram(data);
      case AuthCode.SaslContinue:
      case AuthCode.SaslFinal:
        throw protocolViolation(`unexpected authentication request ${code} from the server`);
      default:
        throw unsupported(UNSUPPORTED_METHODS.get(code) ?? `method ${code}`);
    }
  }

  private answerCleartext(): Buffer {
    if (this.credentials.kind !== 'password') throw this.cannotAnswer('clear-text password');
    this.state = { kind: 'ok' };
    return Buffer.from(`${this.credentials.password}\0`);
  }

  private answerMd5(salt: Buffer): Buffer {
    const { credentials } = this;
    if (salt.length !== MD5_SALT_BYTES) throw protocolViolation('malformed MD5 request from the server');
    if (credentials.kind !== 'md5' && credentials.kind !== 'password') throw this.cannotAnswer('MD5');
    this.state = { kind: 'ok' };
    const hash = credentials.kind === 'md5' ? credentials.hash : md5Hash(this.user, credentials.password);
    return md5Answer(hash, salt);
  }

  private openScram(offer: Buffer): Buffer {
    const mechanisms = offer.toString('latin1').split('\0').filter(Boolean);
    const bound = this.canBind(AuthCode.Sasl, offer);
    if (!bound && this.binding !== undefined && mechanisms.includes(BOUND_MECHANISM)) {
      // The server thinks that it is speaking TLS, so someone in between has taken that off.
      throw protocolViolation(`the server offered ${BOUND_MECHANISM} on a connection without TLS`);
    }
    if (!bound && !mechanisms.includes(MECHANISM)) throw unsupported(`SASL (${mechanisms.join(', ')})`);
    const { kind } = this.credentials;
    if (kind !== 'scram' && kind !== 'password') throw this.cannotAnswer(MECHANISM);
    this.state = { kind: 'server-first' };
    const data = this.binding?.data;
    // 'y' lets a server that did offer binding see that someone took the offer out.
    const header = bound ? BOUND_HEADER : data === undefined ? 'n,,' : 'y,,';
    this.channel = header + (bound ? data?.toString('latin1') : '');
    return encodeInitialResponse(header + this.clientFirstBare, bound ? BOUND_MECHANISM : MECHANISM);
  }

  private canBind(code: number, offer: Buffer): boolean {
    const offered = code === AuthCode.Sasl && offer.toString('latin1').split('\0').includes(BOUND_MECHANISM);
    return offered && this.binding?.data !== undefined;
  }

  private async prove(serverFirst: ServerFirst): Promise<Buffer> {
    if (!serverFirst.nonce.startsWith(this.nonce) || serverFirst.nonce === this.nonce) {
      throw protocolViolation("the server's SCRAM nonce does not extend ours");
    }
    const { clientKey, serverKey } = await this.keysFor(serverFirst);
    const bare = `c=${Buffer.from(this.channel, 'latin1').toString('base64')},r=${serverFirst.nonce}`;
    const transcript = transcriptOf(this.clientFirstBare, serverFirst.text, bare);
    const proof = maskWithSignature(clientKey, sha256(clientKey), transcript);
    this.state = { kind: 'server-final', signature: hmac(serverKey, transcript) };
    return Buffer.from(`${bare},p=${proof.toString('base64')}`, 'latin1');
  }

  private async keysFor({ salt, iterations }: ServerFirst): Promise<ScramKeys> {
    const { credentials } = this;
    if (credentials.kind === 'password') {
      if (iterations <= MAX_ITERATIONS) return deriveKeys(credentials.password, salt, iterations);
      throw new AuthError(
        '28000',
        `the server asks for ${iterations} SCRAM iterations; the limit is ${MAX_ITERATIONS}`,
      );
    }
    if (
      credentials.kind === 'scram' &&
      credentials.iterations === iterations &&
      credentials.salt.equals(salt)
    ) {
      return credentials;
    }
    throw new AuthError(
      '28P01',
      `the SCRAM verifier that the pooler has for user "${this.user}" has another salt or iteration count than the ` +
        "server's; it must be the one in this server's pg_authid",
    );
  }

  private cannotAnswer(method: string): AuthError {
    const held = HELD[this.credentials.kind];
    return new AuthError(
      '28P01',
      `the server asks for ${method} authentication, but ${held} for user "${this.user}"`,
    );
  }
}

function unsupported(method: string): AuthError {
  return new AuthError('28000', `the server asks for ${method} authentication, which is not supported`);
}
