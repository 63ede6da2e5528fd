import { Departure } from '../../auth/departure.js';
import { contains } from '../../auth/network.js';
import { AuthCode, AuthError, type AuthRequest } from '../../auth/request.js';
import { type Config, formatAddress } from '../../config/config.js';
import type { Replication } from '../../frontend/client-connection.js';
import type { ChannelListener } from '../../io/channel.js';
import { beginTurn, endTurn } from '../../io/send-buffer.js';
import { writeAuthentication, writeNegotiateProtocolVersion } from '../../wire/backend.js';
import { copyBytes } from '../../wire/bytes.js';
import { ErrorResponse, Refusal, SqlState } from '../../wire/error-response.js';
import { NO_BYTES } from '../../wire/frame.js';
import {
  Frontend,
  HEADER_BYTES,
  PROTOCOL_3_0,
  PROTOCOL_3_2,
  ProtocolError,
  toText,
} from '../../wire/protocol.js';
import {
  lateRequest,
  MAX_STARTUP_BYTES,
  readStartupPacket,
  type StartupMessage,
  startupPacketSize,
  TLS_HANDSHAKE,
} from '../../wire/startup.js';
import { MessageWriter } from '../../wire/writer.js';
import type { NetChannel } from '../net/net-channel.js';
import { isTlsFault, requiresTls, verifies } from '../net/tls-session.js';
import { writeBatch } from '../net/write-batch.js';
import { beginsProxyHeader, proxyHeaderSize, readProxyHeader } from './proxy-header.js';

/** A server's own limit, with the header. Only a password that was asked for as it is may be longer than a start-up packet. */
const MAX_PASSWORD_BYTES = 65_536;
/** Reading stops when a client that has not logged in has sent this much that is not yet used, nor waited for. */
const MAX_UNREAD_BYTES = 2 * MAX_STARTUP_BYTES;

/** What a client asks for in its start-up message. */
export interface Login {
  readonly kind: 'login';
  readonly user: string;
  readonly database: string;
  readonly replication: Replication;
  /** Whether it speaks protocol 3.2, and so takes a long cancel key. */
  readonly longKey: boolean;
  /** The other start-up parameters, as byte strings. */
  readonly parameters: ReadonlyMap<string, string>;
}

export type StartupRequest = Login | { readonly kind: 'cancel'; readonly key: Buffer };

/** The other side went away. There is no one to send an error to. */
export class HungUp extends Error {
  override readonly name = 'HungUp';
}

/** A new connection, from its first byte until it has proved who it is. */
export class Handshake implements ChannelListener {
  /** What it has asked for, once that is known. */
  login: Login | undefined;
  /** Why it is refused, where that is for the log alone. */
  cause: string | undefined;
  /** Given, with a HungUp, once nothing more need be done for this client. */
  readonly gone = new Departure();
  private unread: Buffer = NO_BYTES;
  /** What it is to be told, once there is something to wait for. */
  private unsent: MessageWriter | undefined;
  private ended = false;
  private failure: Error | undefined;
  private wake: (() => void) | undefined;

  constructor(
    readonly channel: NetChannel,
    readonly config: Config,
    readonly startedAtMs: number,
  ) {
    channel.listener = this;
  }

  /** The client's address and port, for the log. */
  get from(): string {
    const { remote, local } = this.channel.describe();
    return remote ? formatAddress(remote) : local ? 'unknown' : 'unix';
  }

  async open(): Promise<StartupRequest> {
    const { remote, local } = this.channel.describe();
    // A connection that has been reset has no address, and must not pass for one over a Unix socket.
    if (local !== undefined && remote === undefined) throw new HungUp('it closed the connection');
    const offered = remote !== undefined && this.config.clientTls.mode !== 'disable';
    const asked = new Set<string>();
    await this.take(anyByte);
    const listed = remote && this.config.proxyNetworks.some((network) => contains(network, remote.host));
    if (beginsProxyHeader(this.unread[0])) {
      const header = await this.take(proxyHeaderSize);
      if (!listed)
        throw new ProtocolError('a PROXY header came from an address that is not in proxy_protocol_networks');
      this.channel.setEnds(readProxyHeader(header) ?? { remote, local });
      await this.take(anyByte);
    } else if (listed) {
      // A peer passes on cancel requests without one, and may share the balancer's network.
      const packet =
        this.unread[0] === TLS_HANDSHAKE ? undefined : readStartupPacket(await this.take(startupPacketSize));
      if (packet?.kind === 'cancel') return packet;
      throw new ProtocolError('an address in proxy_protocol_networks must send a PROXY header');
    }
    const direct = this.unread[0] === TLS_HANDSHAKE;
    if (direct) {
      if (!offered) throw new HungUp('it began a TLS handshake, and TLS is not offered');
      await this.startTls(true);
    }
    for (;;) {
      const packet = readStartupPacket(await this.take(startupPacketSize));
      const encrypted = this.channel.describe().tls !== undefined;
      // Before version 17, libpq sends these in the clear whatever its sslmode.
      if (packet.kind === 'cancel') return packet;
      if (packet.kind === 'startup') {
        if (offered && !encrypted && requiresTls(this.config.clientTls))
          throw new Refusal(SqlState.InvalidAuthorization, 'SSL required');
        this.login = this.readLogin(packet);
        return this.login;
      }
      // As in PostgreSQL, TLS that was asked for settles both requests, and under direct TLS each is declined.
      if (asked.has(packet.kind) || (encrypted && !direct)) throw lateRequest(packet.kind);
      asked.add(packet.kind);
      const agreed = offered && !encrypted && packet.kind === 'ssl';
      // Someone on the way could have put them there, to be taken for the client's.
      if (agreed && this.unread.length > 0)
        throw new ProtocolError('received unencrypted data after SSL request');
      this.out.raw(agreed ? 'S' : 'N');
      this.flush();
      if (agreed) await this.startTls(false);
    }
  }

  /** Sends an Authentication message, and returns the body of the answer. */
  async ask(request: AuthRequest): Promise<Buffer> {
    this.tell(request);
    this.flush();
    const limit = request.code === AuthCode.Cleartext ? MAX_PASSWORD_BYTES : MAX_STARTUP_BYTES;
    return (await this.take((bytes) => passwordMessageSize(bytes, limit))).subarray(HEADER_BYTES);
  }

  /** It is sent with the next question, the refusal or the greeting. */
  tell({ code, data }: AuthRequest): void {
    writeAuthentication(this.out, code, data);
  }

  /**
   * Gives up the channel. `start` is given what was sent behind the handshake, and whether the client has hung up.
   * What it writes leaves in one piece with the end of the handshake.
   */
  finish(start: (early: Buffer, ended: boolean) => void): void {
    const bytes = this.takeUnsent();
    this.channel.resume();
    writeBatch.beginInput();
    beginTurn();
    try {
      this.channel.write(bytes, 0, bytes.length);
      start(this.unread, this.ended);
    } finally {
      endTurn();
      writeBatch.endInput();
    }
  }

  /** Ends the connection with the error that fits, and returns the reason. */
  refuse(error: unknown): string {
    const response = responseTo(error);
    if (!(error instanceof HungUp)) response.write(this.out);
    this.flush();
    this.channel.listener = undefined;
    this.channel.resume();
    this.channel.end();
    this.onClose(undefined);
    return response.message;
  }

  onData(chunk: Buffer, length: number): void {
    const { unread } = this;
    this.unread = Buffer.allocUnsafe(unread.length + length);
    copyBytes(unread, 0, unread.length, this.unread, 0);
    copyBytes(chunk, 0, length, this.unread, unread.length);
    if (this.unread.length > MAX_UNREAD_BYTES) this.channel.pause();
    this.wake?.();
  }

  onDrain(): void {}

  onEnd(): void {
    this.ended = true;
    // One that has sent more may have closed only its own side, and still be reading.
    if (this.unread.length === 0) this.depart();
    this.wake?.();
  }

  onClose(error: Error | undefined): void {
    this.failure = error;
    this.depart();
    this.onEnd();
  }

  private depart(): void {
    this.gone.abort(new HungUp(this.failure?.message ?? 'it closed the connection'));
  }

  private async startTls(direct: boolean): Promise<void> {
    const { clientTls } = this.config;
    const read = this.unread;
    this.unread = NO_BYTES;
    this.channel.resume();
    const { alpn, doubt } = await this.channel.acceptTls(read, clientTls).catch((error: Error) => {
      throw isTlsFault(error) ? new ProtocolError(error.message) : new HungUp(error.message);
    });
    if (direct && !alpn) throw new ProtocolError('direct TLS needs the ALPN protocol "postgresql"');
    if (verifies(clientTls) && doubt !== undefined) {
      const message = `connection requires a valid client certificate: ${doubt}`;
      throw new Refusal(SqlState.InvalidAuthorization, message);
    }
  }

  private readLogin(startup: StartupMessage): Login {
    const wanted = PROTOCOL_3_0 | startup.minorVersion;
    const version = Math.min(wanted, PROTOCOL_3_2);
    if (version < wanted || startup.protocolOptions.length > 0) {
      writeNegotiateProtocolVersion(this.out, version, startup.protocolOptions);
    }
    const parameters = new Map(startup.parameters);
    const extract = (name: string): string => {
      const value = parameters.get(name) ?? '';
      parameters.delete(name);
      return toText(value);
    };
    const user = extract('user');
    const database = extract('database') || user;
    if (user === '') {
      throw new Refusal(SqlState.InvalidAuthorization, 'no PostgreSQL user name specified in startup packet');
    }
    const replication = replicationOf(extract('replication'));
    return { kind: 'login', user, database, replication, longKey: version === PROTOCOL_3_2, parameters };
  }

  /** Waits for one packet, whose size `sizeOf` reads from its first bytes. */
  private async take(sizeOf: (bytes: Buffer) => number | undefined): Promise<Buffer> {
    for (;;) {
      const { unread } = this;
      const size = sizeOf(unread);
      if (size !== undefined && size <= unread.length) {
        const whole = size === unread.length;
        this.unread = whole ? NO_BYTES : unread.subarray(size);
        return whole ? unread : unread.subarray(0, size);
      }
      if (this.ended) throw new HungUp(this.failure?.message ?? 'it closed the connection');
      this.channel.resume();
      await new Promise<void>((resolve) => {
        this.wake = resolve;
      });
    }
  }

  private get out(): MessageWriter {
    this.unsent ??= new MessageWriter();
    return this.unsent;
  }

  private takeUnsent(): Buffer {
    const bytes = this.unsent?.toBuffer() ?? NO_BYTES;
    this.unsent = undefined;
    return bytes;
  }

  /** A handshake runs after the turn's input, so a write that was held would take another turn of the loop. */
  private flush(): void {
    const bytes = this.takeUnsent();
    if (bytes.length > 0) this.channel.writeNow(bytes, 0, bytes.length);
  }
}

function anyByte(bytes: Buffer): number | undefined {
  return bytes.length > 0 ? 0 : undefined;
}

function replicationOf(value: string): Replication {
  if (/^(|0|f|false|n|no|off?)$/i.test(value)) return 'none';
  if (/^(1|t|true|y|yes|on)$/i.test(value)) return 'physical';
  if (value === 'database') return 'logical';
  throw new Refusal(SqlState.InvalidParameterValue, `invalid value for parameter "replication": "${value}"`);
}

function passwordMessageSize(bytes: Buffer, limit: number): number | undefined {
  if (bytes.length < HEADER_BYTES) return undefined;
  if (bytes[0] === Frontend.Terminate) throw new HungUp('it gave no password');
  if (bytes[0] !== Frontend.Password)
    throw new ProtocolError(`expected password response, got message type ${bytes[0]}`);
  const size = 1 + bytes.readInt32BE(1);
  if (size < HEADER_BYTES || size > limit) throw new ProtocolError('invalid message length');
  return size;
}

function responseTo(error: unknown): ErrorResponse {
  if (error instanceof Refusal) return error.response;
  const message = error instanceof Error ? error.message : String(error);
  if (error instanceof AuthError) return ErrorResponse.of('FATAL', error.code, message);
  return ErrorResponse.of(
    'FATAL',
    error instanceof ProtocolError ? SqlState.ProtocolViolation : SqlState.InternalError,
    message,
  );
}
