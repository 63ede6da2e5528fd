import { describeMessage, quote, word } from './describe.js';
import { Framer } from './framer.js';
import { Backend, HEADER_BYTES } from './protocol.js';
import { mayHoldPassword, Secrets, WITHHELD } from './secrets.js';
import { readStartupPacket, startupPacketSize } from './startup.js';

export interface TracedMessage {
  readonly direction: 'sent' | 'received';
  /** As in PostgreSQL's manual, such as `ReadyForQuery`. */
  readonly name: string;
  /** Its contents, on one line. */
  readonly text: string;
  /** The whole message. Undefined for one that holds a password or a proof. A cancel key is zeroed. */
  readonly bytes: Buffer | undefined;
}

const PACKET_NAMES = { ssl: 'SSLRequest', gssenc: 'GSSENCRequest', cancel: 'CancelRequest' } as const;
/** Where the secret key begins, behind the process id. */
const KEY_OFFSET = { BackendKeyData: HEADER_BYTES + 4, CancelRequest: 12 } as const;

/** Turns the bytes of one connection, as its client sends and receives them from the first on, into messages. */
export class Tracer {
  private readonly framers = { sent: this.framerFor('sent'), received: this.framerFor('received') };
  /** What has come of a packet that opens the connection. Undefined once the start-up message has passed. */
  private opening: Buffer | undefined = Buffer.alloc(0);
  private awaitsAnswerByte = false;
  private readonly secrets = new Secrets();

  constructor(private readonly onMessage: (message: TracedMessage) => void) {}

  /** Throws at a length that no message can have. */
  sent(bytes: Buffer): void {
    let rest = bytes;
    while (this.opening !== undefined) {
      const all = Buffer.concat([this.opening, rest]);
      const size = startupPacketSize(all) ?? Number.POSITIVE_INFINITY;
      this.opening = all;
      if (all.length < size) return;
      this.onPacket(all.subarray(0, size));
      rest = all.subarray(size);
    }
    this.framers.sent.push(rest, rest.length);
  }

  /** Throws at a length that no message can have. */
  received(bytes: Buffer): void {
    const answer = bytes.subarray(0, Number(this.awaitsAnswerByte));
    if (answer.length > 0) {
      this.awaitsAnswerByte = false;
      const text = word(answer.toString('latin1'));
      this.onMessage({ direction: 'received', name: 'EncryptionAnswer', text, bytes: Buffer.from(answer) });
    }
    this.framers.received.push(bytes.subarray(answer.length), bytes.length - answer.length);
  }

  private onPacket(bytes: Buffer): void {
    const packet = readStartupPacket(bytes);
    this.awaitsAnswerByte = packet.kind === 'ssl' || packet.kind === 'gssenc';
    if (packet.kind !== 'startup') {
      this.opening = Buffer.alloc(0);
      const shown = packet.kind === 'cancel' ? Buffer.from(bytes).fill(0, KEY_OFFSET.CancelRequest) : bytes;
      this.onMessage({ direction: 'sent', name: PACKET_NAMES[packet.kind], text: '', bytes: shown });
      return;
    }
    this.opening = undefined;
    if (mayHoldPassword(bytes.toString('latin1'))) {
      this.onMessage({ direction: 'sent', name: 'StartupMessage', text: WITHHELD, bytes: undefined });
      return;
    }
    const parameters = Array.from(packet.parameters, ([name, value]) => `${word(name)}=${quote(value)}`);
    const text = [`3.${packet.minorVersion}`, ...parameters, ...packet.protocolOptions.map(word)].join(' ');
    this.onMessage({ direction: 'sent', name: 'StartupMessage', text, bytes });
  }

  private framerFor(direction: TracedMessage['direction']): Framer {
    return new Framer({
      gather: (_type, size) => size,
      onRest: () => {},
      onMessage: (frame) => {
        const { name, text } = describeMessage(frame, direction === 'sent');
        const secret = direction === 'sent' ? this.secrets.inSent(frame) : this.secrets.inReceived(frame);
        const bytes = secret ? undefined : Buffer.from(frame.bytes.subarray(frame.start, frame.end));
        if (direction === 'received' && frame.type === Backend.BackendKeyData)
          bytes?.fill(0, KEY_OFFSET.BackendKeyData);
        this.onMessage({ direction, name, text: secret ?? text, bytes });
        return true;
      },
    });
  }
}

/** One line, such as `< ReadyForQuery I T=0 H=0`. */
export function formatMessage({ direction, name, text }: TracedMessage): string {
  return `${direction === 'sent' ? '>' : '<'} ${name}${text && ` ${text}`}`;
}
