/** A place in a `WaitQueue`. An item keeps one for life, so that waiting allocates nothing. */
export class Ticket<Item> {
  previous: Ticket<Item> | undefined = undefined;
  next: Ticket<Item> | undefined = undefined;
  queued = false;
  sinceMs = 0;

  constructor(readonly item: Item) {}
}

/** First in, first out, and anyone may leave at any time. */
export class WaitQueue<Item> {
  first: Ticket<Item> | undefined = undefined;
  size = 0;
  private last: Ticket<Item> | undefined = undefined;

  push(ticket: Ticket<Item>, nowMs: number): void {
    ticket.previous = this.last;
    ticket.queued = true;
    ticket.sinceMs = nowMs;
    if (this.last === undefined) this.first = ticket;
    else this.last.next = ticket;
    this.last = ticket;
    this.size++;
  }

  /** For one that has had its turn, and could not use what it was given. */
  unshift(ticket: Ticket<Item>, nowMs: number): void {
    ticket.next = this.first;
    ticket.queued = true;
    ticket.sinceMs = nowMs;
    if (this.first === undefined) this.last = ticket;
    else this.first.previous = ticket;
    this.first = ticket;
    this.size++;
  }

  remove(ticket: Ticket<Item>): void {
    if (!ticket.queued) return;
    const { previous, next } = ticket;
    if (previous === undefined) this.first = next;
    else previous.next = next;
    if (next === undefined) this.last = previous;
    else next.previous = previous;
    ticket.previous = ticket.next = undefined;
    ticket.queued = false;
    this.size--;
  }

  *[Symbol.iterator](): Iterator<Item> {
    for (let ticket = this.first; ticket !== undefined; ticket = ticket.next) yield ticket.item;
  }
}
