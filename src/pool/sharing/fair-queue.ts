/**
 * A pool's waiters. As a WaitQueue it has them in the order of their coming, which is how they time out.
 *
 * They are served by groups. Each group's server time, divided by its share, is its virtual time, and the group whose virtual
 * time is least goes next. Servers that it holds count in advance for its usual time, or it would take all that came free
 * together. Within a group it is first come, first served, but slow statements get only half while others wait.
 */

import type { Runtime } from '../../io/runtime.js';
import { type Claim, type Standing, stronger } from '../claims.js';
import { type Waiter, type WaitNode, WaitQueue } from '../wait-queue.js';
import { type Admission, isOverdue, MAX_PASSED_OVER_MS, type Promised, type Restraint } from './admission.js';
import { type Group, Holder, type Ticket } from './group.js';
import { type Groups, ticketOf } from './groups.js';

/** In virtual time: how far behind the others a group can be when it begins to wait, and how far ahead. */
const MAX_CREDIT_MS = 100;
const MAX_DEBT_MS = 10_000;
/** How often those that are held back are looked at. What would let them go may happen on another worker. */
const REVIEW_INTERVAL_MS = 10;

/** How far a walk through the queue has come. */
class Walk implements Promised {
  total = 0;
  private readonly counts = new Map<Group, number>();
  private readonly cursors = new Map<WaitQueue<Ticket>, WaitNode<Ticket> | undefined>();

  to(group: Group): number {
    return this.counts.get(group) ?? 0;
  }

  headOf(line: WaitQueue<Ticket>): WaitNode<Ticket> | undefined {
    const node = this.cursors.has(line) ? this.cursors.get(line) : line.first;
    return node?.item.line === line ? node : undefined;
  }

  pass({ line, inLine, group }: Ticket, served: boolean): void {
    if (line !== undefined) this.cursors.set(line, inLine.next);
    if (!served) return;
    this.total++;
    this.counts.set(group, this.to(group) + 1);
  }
}

export class FairQueue extends WaitQueue<Waiter> {
  /** Those that go before every group's own. */
  private readonly ahead = new WaitQueue<Ticket>();
  private readonly contenders: Group[] = [];
  /** The greatest virtual time at which a group has been served. */
  private virtualMs = 0;
  private reviewing = false;

  /** `serve` gives idle servers to those that may now have them, and opens more. */
  constructor(
    private readonly runtime: Runtime,
    private readonly groups: Groups,
    private readonly admission: Admission,
    private readonly serve: () => void,
  ) {
    super();
  }

  /** The waiter must have its ticket for this request. */
  override push(waitNode: WaitNode<Waiter>, nowMs: number): void {
    const ticket = ticketOf(waitNode.item);
    super.push(waitNode, nowMs);
    this.enter(ticket, ticket.group.lines[ticket.pace]).push(ticket.inLine, nowMs);
  }

  override unshift(waitNode: WaitNode<Waiter>, nowMs: number): void {
    const ticket = ticketOf(waitNode.item);
    super.unshift(waitNode, nowMs);
    this.enter(ticket, this.ahead).unshift(ticket.inLine, nowMs);
  }

  override remove(waitNode: WaitNode<Waiter>): void {
    if (!waitNode.queued) return;
    const ticket = ticketOf(waitNode.item);
    const { group } = ticket;
    const { contenders } = this;
    super.remove(waitNode);
    ticket.line?.remove(ticket.inLine);
    ticket.line = undefined;
    if (group.claiming) {
      group.claiming = false;
      group.claim(0);
      this.groups.claim(undefined);
    }
    if (--group.waiting > 0) return;
    contenders[contenders.indexOf(group)] = contenders.at(-1) as Group;
    contenders.pop();
  }

  /** Makes one that waits the next to be served, whatever the shares. It may go one beyond a cap. */
  promote(waitNode: WaitNode<Waiter>): void {
    this.remove(waitNode);
    ticketOf(waitNode.item).exempt = true;
    this.unshift(waitNode, waitNode.sinceMs);
  }

  /** Who is to have the next server. Undefined if no one waits, or all are held back. */
  next(): Waiter | undefined {
    return this.size === 0 ? undefined : this.choose(this.runtime.now())?.waiter;
  }

  /** The first in turn of those that meet a condition. */
  find(wanted: (waiter: Waiter) => boolean): Waiter | undefined {
    for (const { waiter } of this.walk(new Walk(), false)) if (wanted(waiter)) return waiter;
    return undefined;
  }

  /** Those that would be served if servers kept coming, in that order. Each has its group's standing by then. */
  *inTurn(): Generator<[Waiter, Standing]> {
    const walk = new Walk();
    for (const ticket of this.walk(walk, true))
      yield [ticket.waiter, this.admission.standingOf(ticket.group, ticket, walk.to(ticket.group) - 1)];
  }

  restraintOn(waiter: Waiter): Restraint | undefined {
    const { queued, sinceMs } = waiter.waitNode;
    return queued ? this.admission.restraintOn(ticketOf(waiter), this.runtime.now() - sinceMs) : undefined;
  }

  /** To be called when a waiter is given a server, from the queue or at once. */
  onServed({ group, pace }: Ticket, nowMs: number): void {
    this.bringNear(group);
    this.virtualMs = Math.max(this.virtualMs, group.virtualMs);
    group.grantedAtMs = nowMs;
    if (pace === 'slow') group.slowGrantedAtMs = nowMs;
  }

  private enter(ticket: Ticket, line: WaitQueue<Ticket>): WaitQueue<Ticket> {
    const { group } = ticket;
    if (group.waiting === 0) {
      this.bringNear(group);
      this.contenders.push(group);
    }
    group.waiting++;
    ticket.line = line;
    return line;
  }

  /** Time that a group left unused, or used while no one else wanted it, is soon forgotten. */
  private bringNear(group: Group): void {
    if (group.waiting > 0) return;
    const { virtualMs } = this;
    group.virtualMs = Math.min(Math.max(group.virtualMs, virtualMs - MAX_CREDIT_MS), virtualMs + MAX_DEBT_MS);
  }

  private *walk(walk: Walk, served: boolean): Generator<Ticket> {
    const nowMs = this.runtime.now();
    for (let ticket = this.choose(nowMs, walk); ticket !== undefined; ticket = this.choose(nowMs, walk)) {
      walk.pass(ticket, served);
      yield ticket;
    }
  }

  private choose(nowMs: number, walk?: Walk): Ticket | undefined {
    const { ahead, contenders } = this;
    for (let node = walk ? walk.headOf(ahead) : ahead.first; node !== undefined; node = node.next)
      if (this.admits(node.item, nowMs, walk)) return node.item;
    let best: Ticket | undefined;
    let bestRank = Number.POSITIVE_INFINITY;
    for (const group of contenders) {
      const ticket = this.chooseIn(group, nowMs, walk);
      if (ticket === undefined) continue;
      const rank = contenders.length > 1 ? this.rankOf(ticket, nowMs, walk?.to(group) ?? 0) : 0;
      if (rank > bestRank || (rank === bestRank && older(best, ticket) === best)) continue;
      best = ticket;
      bestRank = rank;
    }
    return best;
  }

  private rankOf(ticket: Ticket, nowMs: number, promised: number): number {
    const { group } = ticket;
    if (!this.runtime.config.fairSharing) return 0;
    if (promised === 0 && isOverdue(ticket, nowMs)) return Number.NEGATIVE_INFINITY;
    group.charge(nowMs);
    return group.virtualMs + ((group.held + promised) * group.usualMs) / group.weight;
  }

  private chooseIn(group: Group, nowMs: number, walk: Walk | undefined): Ticket | undefined {
    const { lines } = group;
    const usual = older(this.headOf(lines.quick, nowMs, walk), this.headOf(lines.unknown, nowMs, walk));
    const slow = this.headOf(lines.slow, nowMs, walk);
    const oldest = older(usual, slow);
    if (usual === undefined || oldest === usual || !this.runtime.config.fairSharing) return oldest;
    const excess = 2 * group.holders(Holder.Slow) - group.tally.used;
    const turn = excess < 0 || (excess === 0 && group.slowGrantedAtMs < group.grantedAtMs);
    const passedOverMs = nowMs - Math.max(group.slowGrantedAtMs, slow?.sinceMs ?? nowMs);
    return turn || passedOverMs >= MAX_PASSED_OVER_MS ? slow : usual;
  }

  /** Undefined if the first of the line is held back. */
  private headOf(line: WaitQueue<Ticket>, nowMs: number, walk: Walk | undefined): Ticket | undefined {
    const ticket = (walk ? walk.headOf(line) : line.first)?.item;
    return ticket !== undefined && this.admits(ticket, nowMs, walk) ? ticket : undefined;
  }

  private admits(ticket: Ticket, nowMs: number, walk: Walk | undefined): boolean {
    if (this.admission.restraintOn(ticket, nowMs - ticket.sinceMs, walk) === undefined) return true;
    this.reviewSoon();
    return false;
  }

  private reviewSoon(): void {
    if (this.reviewing) return;
    this.reviewing = true;
    this.runtime.schedule(REVIEW_INTERVAL_MS, this.review);
  }

  /** A claim lasts until its waiter is served, which may take a place that has to move here first. */
  private readonly review = (): void => {
    const nowMs = this.runtime.now();
    let strongest: Claim | undefined;
    this.reviewing = false;
    for (const group of this.contenders) {
      const claimants = Object.values(group.lines).flatMap(({ first }) => {
        const restraint = first && this.restraintOn(first.item.waiter);
        const claims = restraint
          ? restraint !== 'a server that is not kept for quick statements'
          : group.claiming;
        return first && claims ? { ticket: first.item, capped: restraint?.endsWith('max_servers') } : [];
      });
      group.claiming = claimants.length > 0;
      group.claim(Math.max(0, ...claimants.map(({ ticket }) => nowMs - ticket.sinceMs)));
      for (const { ticket, capped } of claimants) {
        const claim = { ...this.admission.standingOf(group, ticket), urgency: nowMs - ticket.sinceMs };
        if (!capped) strongest = stronger(strongest, claim);
        this.reviewSoon();
      }
    }
    this.groups.claim(strongest);
    this.serve();
  };
}

function older(one: Ticket | undefined, other: Ticket | undefined): Ticket | undefined {
  return one === undefined || (other !== undefined && other.sinceMs < one.sinceMs) ? other : one;
}
