import type { ChannelListener } from '../../src/io/channel.js';
import type { Ledger } from './ledger.js';
import { encode, errorField, Inbox, type Message } from './messages.js';
import { Socket } from './network.js';
import { Oracle, versionIn } from './oracle.js';
import type { Pooler } from './pooler.js';
import { type Habits, type Segment, Workload } from './workload.js';
import { describe, type World } from './world.js';

/** The codes with which the loss of a server may end a client's connection. */
const SERVER_LOST = ['08006', '57P01'];

/** What all the clients of a run share. */
export interface Crowd {
  readonly world: World;
  readonly pooler: Pooler;
  readonly ledger: Ledger;
  readonly present: Set<ModelClient>;
  readonly consistency: 'session' | 'pool' | 'cluster';
  /** The latest version whose writer has been told of it. */
  acknowledged: number;
  /** Whether a server has been lost yet. Until then, nothing excuses a disconnection. */
  serverLost: boolean;
}

export interface Character {
  readonly id: number;
  readonly user: string;
  readonly startup: ReadonlyMap<string, string>;
  readonly habits: Habits;
  readonly flights: number;
  readonly mostThinkMs: number;
}

/** Sends flights of requests, and holds every reply against its oracle's. */
export class ModelClient implements ChannelListener {
  readonly name: string;
  private readonly world: World;
  private readonly socket: Socket;
  private readonly inbox = new Inbox();
  private readonly oracle: Oracle;
  private readonly workload: Workload;
  private readonly requestCancel: (done: () => void) => void;
  private flightsLeft: number;
  private state: 'greeting' | 'talking' | 'leaving' | 'gone' = 'greeting';
  private unanswered: Segment[] = [];
  private replies: Message[] = [];
  /** How many requests must be answered before it sends the Sync that it has held back. */
  private repliesBeforeSync = 0;
  private zone: string | undefined;
  private cancelsUnderWay = 0;
  /** How many of its cancels could still hit this flight. */
  private cancelsAtLarge = 0;
  /** The oldest version that a read of this flight may show. */
  private floor = 0;

  constructor(
    private readonly crowd: Crowd,
    private readonly character: Character,
    private readonly onGone: (flightsLeft: number) => void,
  ) {
    const { world, pooler, ledger } = crowd;
    const { id, user, startup, habits } = character;
    const [own, poolers] = Socket.pair(world);
    this.name = `c${id}`;
    this.world = world;
    this.socket = own;
    this.flightsLeft = character.flights;
    this.oracle = new Oracle(ledger, startup, (failure) => this.fail(failure));
    this.workload = new Workload(world.dice, habits, id, this.oracle.state);
    own.listener = this;
    crowd.present.add(this);
    world.note(this.name, `connects as ${user} with ${JSON.stringify([...startup])}`);
    this.requestCancel = pooler.admit(poolers, this.name, user, startup);
  }

  /** For the report of a run that hangs. */
  get activity(): string {
    return `${this.name} (${this.state}, ${describe(this.unanswered[0]?.requests[0], true).slice(0, 50)})`;
  }

  onData(chunk: Buffer, length: number): void {
    this.inbox.push(chunk.toString('latin1', 0, length));
    for (
      let reply = this.inbox.next();
      reply !== undefined && this.state !== 'gone';
      reply = this.inbox.next()
    ) {
      this.world.noteMessage(this.name, 'gets', reply, false);
      this.onReply(reply);
    }
  }

  onDrain(): void {}

  onEnd(): void {
    this.onClose();
  }

  onClose(): void {
    // A server that is lost in the middle of a message leaves no room for an error.
    const finished = this.state === 'gone' || (this.state === 'leaving' && this.unanswered.length === 0);
    if (!finished && !this.crowd.serverLost) this.fail('was disconnected without a word');
    this.depart();
  }

  private onReply(reply: Message): void {
    const type = reply[0];
    if (type === 'S') {
      if (reply.startsWith('STimeZone\0')) this.zone = reply.split('\0')[1];
    } else if (type === 'E' && errorField(reply, 'M')?.endsWith('conflict with a schema change')) {
      // The oracle knows no such error.
      this.world.count('lazy blocks in conflict with DDL');
      this.depart();
    } else if (type === 'E' && errorField(reply, 'S') === 'FATAL') {
      if (this.crowd.serverLost && SERVER_LOST.includes(errorField(reply, 'C') ?? ''))
        this.world.count('clients that lost their server');
      else this.fail(`was disconnected: ${describe(reply, false)}`);
      this.depart();
    } else if (this.state === 'greeting') {
      if (type === 'Z') this.onReady();
    } else if (this.unanswered.length === 0) {
      this.fail(`got ${describe(reply, false)}, and had asked nothing`);
    } else {
      this.onAnswer(reply);
    }
  }

  private onAnswer(reply: Message): void {
    const { crowd, oracle, world } = this;
    const type = reply[0];
    const version = versionIn(reply) ?? this.floor;
    this.replies.push(reply);
    if (version < this.floor) this.fail(`read version ${version}, when it was due ${this.floor}`);
    this.floor = version;
    if (type === 'E' && errorField(reply, 'C') === '57014') {
      if (this.cancelsAtLarge-- <= 0) this.fail('was hit by a cancel that it had not asked for');
      world.count('cancels landed');
    }
    if (
      this.repliesBeforeSync > 0 &&
      (type === 'E' || ('123TnC'.includes(type) && --this.repliesBeforeSync === 0))
    ) {
      this.repliesBeforeSync = 0;
      this.send(['S']);
    }
    if (type !== 'Z') return;
    const segment = this.unanswered.shift() as Segment;
    oracle.check(segment, this.replies.splice(0), crowd.serverLost);
    crowd.acknowledged = Math.max(crowd.acknowledged, oracle.written);
    world.count('segments checked');
    if (reply === 'ZE') world.count('failed transactions');
    this.onReady();
  }

  private onReady(): void {
    const { world, zone } = this;
    const expected = this.oracle.state.get('timezone');
    if (zone !== expected) this.fail(`was last told TimeZone ${zone}, and has ${expected}`);
    if (this.state === 'greeting') this.state = 'talking';
    if (this.unanswered.length === 0 && this.state === 'talking')
      world.after(world.dice.span(0.01, this.character.mostThinkMs), () => this.speak());
  }

  private speak(): void {
    const { crowd, world } = this;
    const { dice, weather } = world;
    if (this.state !== 'talking') return;
    if (this.flightsLeft-- <= 0) {
      this.leave();
      return;
    }
    const owed = { session: this.oracle.written, pool: crowd.acknowledged, cluster: crowd.ledger.version };
    this.floor = Math.max(this.floor, owed[crowd.consistency]);
    this.cancelsAtLarge = this.cancelsUnderWay;
    this.unanswered = this.workload.flight();
    const requests = this.unanswered.flatMap(({ requests }) => requests);
    if (this.unanswered.length > 1) {
      world.count('pipelines');
    } else if (requests.at(-1) === 'S' && dice.chance(this.character.habits.pipelining / 2)) {
      this.repliesBeforeSync = requests.length - 1;
      requests[requests.length - 1] = 'H';
    }
    this.send(requests);
    if (dice.chance(weather.cancel)) world.after(dice.span(0.02, 3), () => this.cancel());
    if (dice.chance(weather.desertion)) world.after(dice.span(0.02, 3), () => this.desert());
    else if (this.flightsLeft === 0 && this.repliesBeforeSync === 0 && dice.chance(0.2)) this.leave();
  }

  private send(requests: readonly Message[]): void {
    for (const request of requests) this.world.noteMessage(this.name, 'sends', request, true);
    this.socket.send(requests.map(encode).join(''));
  }

  private cancel(): void {
    if (this.state === 'gone') return;
    this.world.note(this.name, 'cancels');
    this.cancelsUnderWay++;
    this.cancelsAtLarge++;
    this.requestCancel(() => this.cancelsUnderWay--);
  }

  /** What it has sent before its Terminate must still be answered. */
  private leave(): void {
    this.state = 'leaving';
    if (this.unanswered.length > 0 || this.world.dice.chance(0.8)) this.send(['X']);
    if (this.unanswered.length === 0) this.socket.end();
  }

  private desert(): void {
    if (this.state === 'gone') return;
    this.world.count('clients that deserted');
    this.world.note(this.name, 'deserts');
    if (this.world.dice.chance(0.5)) this.socket.reset();
    this.depart();
  }

  private depart(): void {
    const [segment] = this.unanswered;
    if (this.state === 'gone') return;
    if (segment === undefined) this.oracle.forsake();
    else this.oracle.check(segment, this.replies, this.crowd.serverLost);
    this.state = 'gone';
    this.socket.destroy();
    this.crowd.present.delete(this);
    this.onGone(this.flightsLeft);
  }

  private fail(failure: string): void {
    this.world.fail(`${this.name} ${failure}`);
  }
}
