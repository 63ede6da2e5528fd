import type { ChannelListener } from '../../src/io/channel.js';
import { CANCELED, errorMessage, Interpreter, type Work } from './interpreter.js';
import { Ledger } from './ledger.js';
import { Cursor, encode, Inbox, int32 } from './messages.js';
import type { Socket } from './network.js';
import { SessionState, SqlError } from './session-state.js';
import { SETTINGS } from './workload.js';
import type { World } from './world.js';

const SETTING_NAMES = Object.keys(SETTINGS).map((name) => name.toLowerCase());
const CANCEL_REQUEST = 80877102;
/** PostgreSQL sends nothing before a Sync, a Flush or an error, until it has this much. */
const SEND_BUFFER_BYTES = 8192;
/** A comment with which a test makes a statement take its time. */
const DURATION = / \/\* ([\d.]+) ms \*\//;
const TERMINATED = new SqlError('57P01', 'terminating connection due to administrator command');

/** A primary and its replica. */
export class Cluster {
  readonly ledger: Ledger;
  /** By process id. */
  readonly backends = new Map<number, Backend>();
  private lastPid = 0;

  constructor(
    readonly world: World,
    /** Whether a backend has loaded the module. */
    readonly moduleChance: number,
    mostLagMs: number,
  ) {
    const replay = (version: number): void =>
      world.after(world.dice.span(0.05, mostLagMs), () => {
        this.ledger.replayed = Math.max(this.ledger.replayed, version);
      });
    this.ledger = new Ledger((failure) => world.fail(failure), replay);
  }

  accept(socket: Socket, standby: boolean): Backend {
    const backend = new Backend(this, socket, ++this.lastPid, standby);
    this.backends.set(backend.pid, backend);
    return backend;
  }
}

/** One process of the model server: an interpreter with a socket, the time that its work takes, and signals. */
export class Backend implements ChannelListener {
  readonly name: string;
  interpreter: Interpreter | undefined;
  private readonly world: World;
  private readonly inbox = new Inbox();
  private unsent = '';
  /** As of the last message that asked for replies. */
  private saidInBlock = false;
  /** The step that it is taking its time over, which is all that a cancel can hit. */
  private sleeping: { readonly work: Work } | undefined;
  private blocked = false;
  private inputEnded = false;
  private exited = false;

  constructor(
    private readonly cluster: Cluster,
    readonly socket: Socket,
    readonly pid: number,
    private readonly standby: boolean,
  ) {
    this.name = `${standby ? 'replica' : 'server'}${pid}`;
    this.world = cluster.world;
    socket.listener = this;
  }

  onData(chunk: Buffer, length: number): void {
    this.inbox.push(chunk.toString('latin1', 0, length));
    if (this.interpreter === undefined) this.start();
    this.run();
  }

  onDrain(): void {
    this.blocked = false;
    this.run();
  }

  /** What it has received still runs. */
  onEnd(): void {
    this.inputEnded = true;
    this.run();
  }

  onClose(): void {
    this.blocked = false;
    this.onEnd();
  }

  /** As by pg_terminate_backend. */
  terminate(): void {
    this.unsent += encode(errorMessage('FATAL', TERMINATED));
    this.flush();
    this.exit();
  }

  private cancel(): void {
    const { sleeping, world } = this;
    world.note(this.name, sleeping ? 'is cancelled' : 'ignores a cancel');
    if (sleeping === undefined) return;
    this.sleeping = undefined;
    sleeping.work.throw(CANCELED);
    this.collect();
    this.run();
  }

  private start(): void {
    const { cluster, world } = this;
    const packet = this.inbox.nextUntyped();
    if (packet === undefined) return;
    const cursor = new Cursor(packet, 0);
    if (cursor.int32() === CANCEL_REQUEST) {
      // It takes a new process, which is often slower than the statement that it is meant for.
      world.after(world.dice.span(0.05, 5), () => {
        if (this.exited) return;
        if (!this.socket.closed) cluster.backends.get(cursor.int32())?.cancel();
        this.exit();
      });
      return;
    }
    const parameters = new Map<string, string>();
    for (let name = cursor.string(); name !== ''; name = cursor.string())
      parameters.set(name, cursor.string());
    const rich =
      parameters.has('pgtether.ready_for_query_message') && world.dice.chance(cluster.moduleChance);
    const user = parameters.get('user') ?? '';
    const startup = [...parameters].filter(([name]) => SETTING_NAMES.includes(name));
    if (startup.length > 0) world.count('servers with start-up values');
    const state = new SessionState<never>(cluster.ledger, this.standby, [
      ['session_authorization', user],
      ...startup,
    ]);
    world.count(rich ? 'servers with the module' : 'servers without it');
    this.interpreter = new Interpreter(state, rich);
    this.interpreter.output.push(
      `R${int32(0)}`,
      'Sclient_encoding\0UTF8\0',
      'SDateStyle\0ISO, MDY\0',
      'SIntervalStyle\0postgres\0',
      'Sserver_encoding\0UTF8\0',
      'Sstandard_conforming_strings\0on\0',
      `Sin_hot_standby\0${this.standby ? 'on' : 'off'}\0`,
      `K${int32(this.pid)}${int32(0)}`,
    );
    this.interpreter.ready();
    this.collect();
  }

  private run(): void {
    const { interpreter, world } = this;
    while (!this.exited && !this.blocked && this.sleeping === undefined) {
      const message = interpreter && this.inbox.next();
      if (interpreter === undefined || message === undefined) {
        if (this.inputEnded) this.exit();
        return;
      }
      world.noteMessage(this.name, 'gets', message, true);
      if (message[0] === 'H' && this.saidInBlock && interpreter.state.status === 'I')
        world.count('commits ahead');
      if (message[0] === 'X') this.exit();
      else if (message[0] === 'H') this.flush();
      else if (DURATION.test(message))
        this.sleep(interpreter.handle(message.replace(DURATION, '')), Number(DURATION.exec(message)?.[1]));
      else this.advance(interpreter.handle(message));
      if (/^[HQS]/.test(message)) this.saidInBlock = interpreter.state.status === 'T';
      if (/^Q.*RESET SESSION AUTHORIZATION/.test(message)) world.count('replays');
      if (message.startsWith('QDISCARD PLANS')) world.count('plans discarded');
    }
  }

  private advance(work: Work): void {
    const { world } = this;
    for (let step = work.next(); !step.done; step = work.next()) {
      if (!step.value || !world.dice.chance(world.weather.slowStatement)) continue;
      this.sleep(work, world.dice.chance(0.1) ? world.dice.span(5, 400) : world.dice.span(0.1, 2));
      break;
    }
    this.collect();
  }

  private sleep(work: Work, forMs: number): void {
    const sleeping = { work };
    this.sleeping = sleeping;
    this.world.after(forMs, () => {
      if (this.sleeping !== sleeping) return;
      this.sleeping = undefined;
      this.advance(work);
      this.run();
    });
  }

  private collect(): void {
    let urgent = false;
    for (const message of this.interpreter?.output.splice(0) ?? []) {
      this.world.noteMessage(this.name, 'sends', message, false);
      this.unsent += encode(message);
      urgent ||= message[0] === 'Z' || message[0] === 'E';
    }
    if (urgent || this.unsent.length > SEND_BUFFER_BYTES) this.flush();
  }

  private flush(): void {
    if (this.unsent !== '') this.blocked = !this.socket.send(this.unsent);
    this.unsent = '';
  }

  private exit(): void {
    this.world.note(this.name, 'exits');
    this.exited = true;
    this.sleeping = undefined;
    this.cluster.backends.delete(this.pid);
    this.socket.destroy();
  }
}
