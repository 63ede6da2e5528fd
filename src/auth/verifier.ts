/**
 * The pooler's side of a client's login.
 *
 * A user with no usable secret goes through a whole exchange against a password that nobody knows, and
 * fails where a wrong password would, so that the replies do not tell which names exist.
 */

import { isUtf8 } from 'node:buffer';
import { randomBytes } from 'node:crypto';
import type { Credentials } from './credentials.js';
import type { Gone } from './departure.js';
import { deriveInTurn, inTurn } from './hashing.js';
import { MD5_SALT_BYTES, md5Answer, md5Hash } from './md5.js';
import { DEFAULT_ITERATIONS, hashingOf, isPasswordOf } from './password.js';
import { randomBuffer } from './random.js';
import { AuthCode, AuthError, type AuthRequest, protocolViolation } from './request.js';
import {
  BOUND_HEADER,
  BOUND_MECHANISM,
  computeKeys,
  hasKeys,
  hmac,
  KEY_BYTES,
  MECHANISM,
  maskWithSignature,
  randomNonce,
  sameBytes,
  sha256,
  transcriptOf,
} from './scram.js';
import {
  type ClientFirst,
  parseClientFinal,
  parseClientFirst,
  parseInitialResponse,
} from './scram-messages.js';
import { parseSecret, type ScramSecret, type Secret } from './secret.js';

/** The values of auth_type that go by a user's secret. */
type Method = 'trust' | 'plain' | 'md5' | 'scram-sha-256';

export interface VerifierOptions {
  /** The hash of our certificate, if the connection is encrypted. */
  readonly binding?: Uint8Array | undefined;
  /** For a user whose secret is no verifier. */
  readonly iterations?: number;
  /** Given when the client has left, so that nothing more is hashed for it. */
  readonly gone?: Gone;
}

export type Step =
  | { readonly kind: 'ask'; readonly request: AuthRequest }
  /** The request, if any, is SASLFinal and goes before AuthenticationOk. */
  | { readonly kind: 'accept'; readonly request: AuthRequest | undefined; readonly credentials: Credentials };

interface AwaitingProof {
  readonly kind: 'client-final';
  readonly clientFirst: ClientFirst;
  readonly serverFirst: string;
  readonly nonce: string;
  readonly salt: Buffer;
  readonly iterations: number;
}

/** Named for the message that is awaited. */
type State =
  | { readonly kind: 'nothing' | 'password' | 'initial-response' }
  | { readonly kind: 'client-first'; readonly mechanism: string }
  | { readonly kind: 'md5-answer'; readonly salt: Buffer }
  | AwaitingProof;

type StoredKeys = Pick<ScramSecret, 'storedKey' | 'serverKey'>;

interface Offer {
  readonly mechanisms: readonly string[];
  readonly bytes: Buffer;
}

const offerOf = (...mechanisms: string[]): Offer => ({
  mechanisms,
  bytes: Buffer.from(`${mechanisms.join('\0')}\0\0`),
});
const UNBOUND_OFFER = offerOf(MECHANISM);
const BOUND_OFFER = offerOf(BOUND_MECHANISM, MECHANISM);

const MOCK_PASSWORD = randomBytes(KEY_BYTES).toString('base64');
const MOCK_KEYS: StoredKeys = { storedKey: randomBytes(KEY_BYTES), serverKey: randomBytes(KEY_BYTES) };

export class Verifier {
  private readonly method: Method;
  private readonly user: string;
  private readonly listed: boolean;
  private readonly secret: Secret;
  private state: State = { kind: 'nothing' };

  /** The secret is undefined for a user who is not known. */
  constructor(
    authType: Method,
    user: string,
    secret: string | undefined,
    private readonly options: VerifierOptions = {},
  ) {
    this.user = user;
    this.listed = secret !== undefined;
    this.secret = parseSecret(secret);
    this.method = authType === 'md5' && this.secret.kind === 'verifier' ? 'scram-sha-256' : authType;
  }

  start(): Step {
    switch (this.method) {
      case 'trust': {
        if (!this.listed)
          throw new AuthError('28000', `"trust" authentication failed for user "${this.user}"`);
        const credentials: Credentials = this.secret.kind === 'verifier' ? { kind: 'none' } : this.secret;
        return { kind: 'accept', request: undefined, credentials };
      }
      case 'plain':
        return this.ask({ kind: 'password' }, AuthCode.Cleartext, Buffer.alloc(0));
      case 'md5': {
        const salt = randomBuffer(MD5_SALT_BYTES);
        return this.ask({ kind: 'md5-answer', salt }, AuthCode.Md5, salt);
      }
      case 'scram-sha-256':
        return this.ask({ kind: 'initial-response' }, AuthCode.Sasl, this.offer.bytes);
    }
  }

  /** Takes the body of a 'p' message, which need stay valid only until this call returns its promise. */
  async receive(body: Buffer): Promise<Step> {
    // Each challenge gets one answer: nothing is awaited after a failure, or while an answer is checked.
    const state = this.state;
    this.state = { kind: 'nothing' };
    switch (state.kind) {
      case 'nothing':
        throw protocolViolation('unexpected password message');
      case 'md5-answer':
        return this.checkMd5(state.salt, body);
      case 'password':
        return this.checkPassword(body);
      case 'initial-response': {
        const { mechanism, data } = parseInitialResponse(body);
        if (!this.offer.mechanisms.includes(mechanism))
          throw protocolViolation('client selected an invalid SASL authentication mechanism');
        if (data) return this.challenge(mechanism, parseClientFirst(data));
        return this.ask({ kind: 'client-first', mechanism }, AuthCode.SaslContinue, Buffer.alloc(0));
      }
      case 'client-first':
        return this.challenge(state.mechanism, parseClientFirst(body));
      case 'client-final':
        return this.checkProof(state, body);
    }
  }

  private get offer(): Offer {
    return this.options.binding === undefined ? UNBOUND_OFFER : BOUND_OFFER;
  }

  private get iterations(): number {
    return this.options.iterations ?? DEFAULT_ITERATIONS;
  }

  private async checkPassword(body: Buffer): Promise<Step> {
    const password = passwordIn(body);
    if (!(await isPasswordOf(this.user, password, this.secret, this.iterations, this.options.gone)))
      throw this.refusal();
    return { kind: 'accept', request: undefined, credentials: { kind: 'password', password } };
  }

  private checkMd5(salt: Buffer, body: Buffer): Step {
    checkTerminated(body);
    const { secret } = this;
    const hash = secret.kind === 'md5' ? secret.hash : md5Hash(this.user, this.password());
    const matches = sameBytes(body, md5Answer(hash, salt));
    if (!matches || (secret.kind !== 'md5' && secret.kind !== 'password')) throw this.refusal();
    return { kind: 'accept', request: undefined, credentials: secret };
  }

  private challenge(mechanism: string, clientFirst: ClientFirst): Step {
    const { header } = clientFirst;
    if ((header === BOUND_HEADER) !== (mechanism === BOUND_MECHANISM))
      throw protocolViolation('SCRAM channel binding was not offered, or does not go with the mechanism');
    // The client could bind, and believes that we cannot. So someone has taken our offer out.
    if (header.startsWith('y') && this.options.binding !== undefined)
      throw new AuthError('28000', 'SCRAM channel binding negotiation error');
    const { salt, iterations } = hashingOf(this.user, this.secret, this.iterations);
    const nonce = clientFirst.nonce + randomNonce();
    const serverFirst = `r=${nonce},s=${salt.toString('base64')},i=${iterations}`;
    const state: State = { kind: 'client-final', clientFirst, serverFirst, nonce, salt, iterations };
    return this.ask(state, AuthCode.SaslContinue, Buffer.from(serverFirst, 'latin1'));
  }

  private async checkProof(state: AwaitingProof, body: Buffer): Promise<Step> {
    const final = parseClientFinal(body);
    const { header } = state.clientFirst;
    const channel = header === BOUND_HEADER ? Buffer.from(this.options.binding ?? []).toString('latin1') : '';
    if (final.header !== header + channel) throw protocolViolation('SCRAM channel binding check failed');
    if (final.nonce !== state.nonce) throw protocolViolation('SCRAM nonce does not match');

    const { secret } = this;
    const { salt, iterations } = state;
    const hashes = secret.kind === 'password' && !hasKeys(secret.password, salt, iterations);
    const { storedKey, serverKey } = await this.storedKeys(salt, iterations);
    const transcript = transcriptOf(state.clientFirst.bare, state.serverFirst, final.bare);
    const clientKey = maskWithSignature(final.proof, storedKey, transcript);
    const matches = sameBytes(sha256(clientKey), storedKey);
    if (!matches || (secret.kind !== 'verifier' && secret.kind !== 'password')) {
      // Every refusal takes one hash, so its time does not tell which names exist or have logged in.
      if (!hashes) await inTurn(() => computeKeys(MOCK_PASSWORD, salt, this.iterations), this.options.gone);
      throw this.refusal();
    }

    const data = Buffer.from(`v=${hmac(serverKey, transcript).toString('base64')}`);
    const credentials: Credentials =
      secret.kind === 'password' ? secret : { kind: 'scram', clientKey, serverKey, salt, iterations };
    return { kind: 'accept', request: { code: AuthCode.SaslFinal, data }, credentials };
  }

  private async storedKeys(salt: Buffer, iterations: number): Promise<StoredKeys> {
    const { secret } = this;
    if (secret.kind !== 'password') return secret.kind === 'verifier' ? secret : MOCK_KEYS;
    const { clientKey, serverKey } = await deriveInTurn(secret.password, salt, iterations, this.options.gone);
    return { storedKey: sha256(clientKey), serverKey };
  }

  private password(): string {
    return this.secret.kind === 'password' ? this.secret.password : MOCK_PASSWORD;
  }

  private ask(state: State, code: number, data: Buffer): Step {
    this.state = state;
    return { kind: 'ask', request: { code, data } };
  }

  private refusal(): AuthError {
    return new AuthError('28P01', `password authentication failed for user "${this.user}"`);
  }
}

/** Empty for bytes that are no UTF-8, which would all read as one character. */
export function passwordIn(body: Buffer): string {
  checkTerminated(body);
  return isUtf8(body) ? body.toString('utf8', 0, body.length - 1) : '';
}

function checkTerminated(body: Buffer): void {
  if (body.length === 0 || body.indexOf(0) !== body.length - 1)
    throw protocolViolation('malformed password message');
}
