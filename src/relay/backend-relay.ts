/** The part of a relay for statements that have to do with backends as such. A client gets one with its first. */

import type { Coordinator, Plan, Preparation } from '../io/coordinator.js';
import { pidOf, placeOf } from '../server/pid.js';
import type { ReplyHandler } from '../server/reply-queue.js';
import type { Statement } from '../session/statement.js';
import type { BackendUse } from '../sql/analysis.js';
import { findSignalTargets, replaceSignalTargets } from '../sql/signal-targets.js';
import { ErrorResponse, SqlState } from '../wire/error-response.js';
import type { Frame } from '../wire/frame.js';
import { readName } from '../wire/frontend.js';
import { Backend, Status, toText } from '../wire/protocol.js';

import type { Linger } from './linger.js';

import type { Link } from './link.js';

/** Of the process ids that a client has been shown, these many of the latest stay its own. */
const MAX_TOLD_PIDS = 64;
/** Of statements whose portals are open, or that wait for the end of their transaction. */
const MAX_OPEN_PLANS = 64;

const TOO_MANY = ErrorResponse.of(
  'ERROR',
  SqlState.ProgramLimitExceeded,
  'too many statements that act on other sessions are open in this transaction',
);

/** A plan that the workers have been told of. */
interface OpenPlan {
  readonly id: number;
  readonly plan: Plan;
  /** Tells whether a message that is tried again is the same, and for the same server. */
  readonly key: string;
  readonly prepared: Promise<unknown>;
  preparations: readonly Preparation[] | undefined;
  /** Undefined for a Query. */
  readonly portal: string | undefined;
  /** Whether its statement can send no more signals, once its segment is over. */
  spent: boolean;
  failed: boolean;
}

export class BackendRelay {
  readonly toldPids = new Set<number>();
  /** That of the message which is being held. */
  private next: OpenPlan | undefined;
  private open: OpenPlan[] = [];

  constructor(
    private readonly link: Link,
    private readonly linger: Linger,
  ) {}

  /**
   * Has the workers prepare for a Query, or with `portal`, a Bind. Returns the text to run in the statement's place,
   * the error to give instead, or undefined while the message must wait. `onSent` is to follow.
   */
  prepare(use: BackendUse, text: string, bind?: Frame): string | ErrorResponse | undefined {
    const { server, session, segmentOpen, pool, client } = this.link;
    const { coordinator } = pool.runtime;
    const signals = use.cancels || use.terminates;
    const bound = bind === undefined || bind.remaining > 0 ? undefined : readBind(bind);
    const targets = signals ? findSignalTargets(text, session.dialect, (at) => bound?.integers[at]) : [];
    const pids = [...new Set(targets.map(({ pid }) => pid))];
    if (use.terminates && /pg_stat_activity/i.test(text))
      coordinator?.onTerminateAll(
        toText(text + (bind?.bytes.toString('latin1', bind.start, bind.limit) ?? '')),
      );
    if (coordinator === undefined || (pids.length === 0 && use.databases.length === 0)) return text;
    // With nothing owed, no ReadyForQuery can take the server away meanwhile.
    if (!server.pending.empty) {
      if (segmentOpen) server.sendFlush();
      return undefined;
    }
    this.linger.end();
    if (this.open.length >= MAX_OPEN_PLANS) return TOO_MANY;

    const key = [server.id, text, ...pids].join();
    if (this.next?.key !== key) {
      const { cancels, databases } = use;
      const [route, place] = [server.loginResult.route, placeOf(server)];
      const plan = { clientId: client.id, route, place, pids, cancels, databases };
      this.dropNext();
      this.next = this.announce(coordinator, key, plan, bound?.portal);
    }
    const { preparations } = this.next;
    if (preparations === undefined) return undefined;
    const failure = preparations.find((preparation) => preparation.failure)?.failure;
    if (failure !== undefined) return ErrorResponse.of('ERROR', failure.code, failure.message);
    return replaceSignalTargets(text, targets, new Map(preparations.flatMap((each) => each.pids)));
  }

  /** As `prepare`, for a Bind. Returns undefined if the statement is to run as it is. */
  prepareBind(
    use: BackendUse,
    statement: Statement,
    bind: Frame,
  ): Statement | ErrorResponse | 'pending' | undefined {
    const text = this.prepare(use, statement.text ?? '', bind);
    if (typeof text !== 'string') return text ?? 'pending';
    return text === (statement.text ?? '') ? undefined : statement.withText(text);
  }

  /** The message that was prepared for has been sent. Returns whether later segments must wait for its own. */
  onSent({ showsPid }: BackendUse): boolean {
    if (showsPid) this.tellPid();
    if (this.next === undefined) return false;
    this.open.push(this.next);
    this.next = undefined;
    return true;
  }

  /** For an Execute, after which a portal may have rows left. */
  watch(portal: string): ReplyHandler | undefined {
    const open = this.open.findLast((each) => each.portal === portal);
    if (open === undefined || open.plan.databases.length > 0) return undefined;
    this.link.waitAfterSegmentFor('other sessions');
    return {
      onReply: ({ type }): void => {
        open.spent ||= type === Backend.CommandComplete;
      },
    };
  }

  onError(): void {
    for (const open of this.open) open.failed = true;
  }

  /** The client hears of the end of a statement only once that has had its effect on other clients. */
  onReady(): void {
    const { server } = this.link;
    const isOver = ({ spent, failed }: OpenPlan): boolean =>
      server.status === Status.Idle || spent || (failed && server.status === Status.Failed);
    const over = this.open.filter(isOver);
    this.dropNext();
    if (over.length === 0) return;
    this.open = this.open.filter((open) => !isOver(open));
    server.cancelsUnderWay++;
    void Promise.all(over.map((open) => this.conclude(open))).then(() =>
      server.home.runtime.defer(() => {
        server.cancelsUnderWay--;
        server.user?.onProgress?.();
      }),
    );
  }

  /** The client has left, and its process ids with it. */
  close(): void {
    const { pool, client } = this.link;
    this.dropNext();
    for (const open of this.open.splice(0)) void this.conclude(open);
    for (const { servers, meter, idle } of this.toldPids.size === 0 ? [] : [pool, ...pool.router.standbys]) {
      for (const server of [...servers.open].filter(({ toldTo }) => toldTo === client)) {
        meter.replacement('process id');
        server.stale = true;
        if (idle.has(server)) server.close('client left', 'the client that knew its process id has left');
      }
    }
  }

  private tellPid(): void {
    const { toldPids, link } = this;
    const pid = pidOf(link.server);
    link.server.toldTo = link.client;
    toldPids.delete(pid);
    const [oldest = 0] = toldPids.add(pid);
    if (toldPids.size > MAX_TOLD_PIDS) toldPids.delete(oldest);
  }

  private announce(coordinator: Coordinator, key: string, plan: Plan, portal: string | undefined): OpenPlan {
    const { pool, client } = this.link;
    const id = pool.runtime.nextId();
    const prepared = coordinator.prepare(id, plan).then((preparations) => {
      open.preparations = preparations;
      pool.runtime.defer(() => client.resume());
    });
    // A rename takes effect at the commit.
    const spent = portal === undefined && plan.databases.length === 0;
    const open: OpenPlan = {
      id,
      plan,
      key,
      prepared,
      preparations: undefined,
      portal,
      spent,
      failed: false,
    };
    return open;
  }

  private dropNext(): void {
    if (this.next !== undefined) void this.conclude({ ...this.next, failed: true });
    this.next = undefined;
  }

  private async conclude({ id, prepared, failed }: OpenPlan): Promise<void> {
    await prepared;
    await this.link.pool.runtime.coordinator?.conclude(id, !failed);
  }
}

/** A parameter that is no whole number is undefined. */
function readBind(frame: Frame): { portal: string; integers: (number | undefined)[] } {
  const portal = readName(frame.rewind());
  frame.skipString();
  const formats = Array.from({ length: frame.uint16() }, () => frame.uint16());
  const integers = Array.from({ length: frame.uint16() }, (_, at) => {
    const value = frame.value() ?? '';
    const binary = (formats[at] ?? formats[0]) === 1;
    if (binary && [2, 4, 8].includes(value.length))
      return Number.parseInt(Buffer.from(value, 'latin1').toString('hex'), 16);
    return /^\s*\+?\d+\s*$/.test(value) ? Number(value) : undefined;
  });
  return { portal, integers };
}
