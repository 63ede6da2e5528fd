/** A protocol client that sends exactly the bytes it is given and hides nothing that comes back. */

import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { cancelRequest, query, readiesOwed, startup, type Text } from './messages.js';
import { errorsOf, type Message, rowsOf, transcribe } from './transcript.js';
import { PATIENCE_MS } from './until.js';

/** A loopback port, or the path of a Unix socket. */
export type Address = number | string;

export class RawClient {
  /** How long it waits for a reply. */
  patienceMs = PATIENCE_MS;
  /** What the server said from the start-up packet to the first ReadyForQuery. */
  greeting: Message[] = [];
  /** The status byte of the last ReadyForQuery that was read. */
  status = '';
  closed = false;
  readonly socket: Socket;
  readonly #address: Address;
  #chunks: Buffer[] = [];
  #buffered = 0;
  #wake = () => {};

  private constructor(address: Address) {
    this.#address = address;
    this.socket =
      typeof address === 'string'
        ? connect(address)
        : connect({ host: '127.0.0.1', port: address, noDelay: true });
    this.socket.on('data', (chunk) => {
      this.#chunks.push(chunk);
      this.#buffered += chunk.length;
      this.#wake();
    });
    // A reset is one more way for the peer to hang up; 'close' follows it.
    this.socket.on('error', () => {});
    this.socket.on('close', () => {
      this.closed = true;
      this.#wake();
    });
  }

  /** Connects and sends nothing. */
  static async open(address: Address): Promise<RawClient> {
    const client = new RawClient(address);
    await once(client.socket, 'connect');
    return client;
  }

  /** Logs in where no password is asked for. A refusal is left in `greeting`, with `status` empty. */
  static async attempt(address: Address, parameters: Record<string, Text> = {}): Promise<RawClient> {
    const client = await RawClient.open(address);
    client.send(startup({ user: 'postgres', database: 'postgres', ...parameters }));
    await client.readGreeting();
    return client;
  }

  static async login(address: Address, parameters: Record<string, Text> = {}): Promise<RawClient> {
    const client = await RawClient.attempt(address, parameters);
    if (client.status !== 'I') throw new Error(`login refused: ${transcribe(client.greeting)}`);
    return client;
  }

  /** The body of BackendKeyData. */
  get key(): Buffer {
    const found = this.greeting.find(({ type }) => type === 'K');
    if (!found) throw new Error('the greeting had no BackendKeyData');
    return found.body;
  }

  send(...messages: Buffer[]): void {
    this.socket.write(Buffer.concat(messages));
  }

  async readGreeting(): Promise<Message[]> {
    this.greeting = await this.#collect('Z');
    return this.greeting;
  }

  /** Reads until messages of these types have come in this order, whatever lies between them. */
  async read(types = 'Z'): Promise<Message[]> {
    const messages = await this.#collect(types);
    if (messages.reduce((left, { type }) => (left[0] === type ? left.slice(1) : left), types) !== '') {
      throw new Error(`closed before ${types}, after: ${transcribe(messages.slice(-10))}`);
    }
    return messages;
  }

  /** Reads until a ReadyForQuery, or until the peer hangs up. */
  readToReady(): Promise<Message[]> {
    return this.#collect('Z');
  }

  /** Reads until the peer hangs up. */
  readToEnd(): Promise<Message[]> {
    return this.#collect('\0');
  }

  /** Reads the unframed answer to SSLRequest or GSSENCRequest; empty if the peer hung up. */
  async readByte(): Promise<string> {
    return (await this.#take(1, []))?.toString('latin1') ?? '';
  }

  /** Sends in one write, and reads every ReadyForQuery that this earns. */
  exchange(...messages: Buffer[]): Promise<Message[]> {
    this.send(...messages);
    return this.read(readiesOwed(Buffer.concat(messages)));
  }

  /** The rows of a simple Query. Throws if it fails. */
  async rows(sql: string): Promise<(string | null)[][]> {
    const messages = await this.exchange(query(sql));
    const [error] = errorsOf(messages);
    if (error) throw new Error(`${error.C} ${error.M}, from: ${sql.slice(0, 200)}`);
    return rowsOf(messages);
  }

  async value(sql: string): Promise<string | null | undefined> {
    return (await this.rows(sql))[0]?.[0];
  }

  /** Returns once the peer has dealt with the request, which it shows by hanging up. */
  async cancel(key = this.key): Promise<void> {
    const side = await RawClient.open(this.#address);
    side.send(cancelRequest(key));
    const answer = await side.readToEnd();
    if (answer.length > 0) throw new Error(`a cancel request was answered: ${transcribe(answer)}`);
  }

  /** Hangs up without a Terminate. */
  vanish(): void {
    this.socket.destroy();
  }

  async #collect(types: string): Promise<Message[]> {
    const messages: Message[] = [];
    for (let found = 0; found < types.length; ) {
      const header = await this.#take(5, messages);
      const body = header && (await this.#take(header.readInt32BE(1) - 4, messages));
      if (!header || !body) break;
      const type = header.toString('latin1', 0, 1);
      messages.push({ type, body });
      if (type === 'Z') this.status = body.toString('latin1', 0, 1);
      if (type === types[found]) found++;
    }
    return messages;
  }

  async #take(length: number, soFar: readonly Message[]): Promise<Buffer | undefined> {
    while (this.#buffered < length) {
      if (this.closed) return undefined;
      await new Promise<void>((resolve, reject) => {
        const giveUp = () => reject(new Error(`no reply after: [${transcribe(soFar.slice(-10))}]`));
        const timer = setTimeout(giveUp, this.patienceMs);
        this.#wake = () => {
          clearTimeout(timer);
          resolve();
        };
      });
    }
    const [first] = this.#chunks;
    const all = first && this.#chunks.length === 1 ? first : Buffer.concat(this.#chunks);
    this.#chunks = [all.subarray(length)];
    this.#buffered -= length;
    return all.subarray(0, length);
  }
}
