import type { ClassifiedRequest, RoutedClient } from '../pool/router.js';
import type { Server } from '../server/server.js';
import type { UnnamedStatement } from '../server/unnamed-statement.js';
import { NO_NEED } from '../session/history.js';
import type { Begin } from '../sql/begin.js';
import type { Tag } from '../sql/catalog-keys.js';
import type { Frame } from '../wire/frame.js';
import { Status } from '../wire/protocol.js';
import { endsBlock, LazyBlock, type Verdict } from './lazy/lazy-block.js';
import { PoolClient } from './pool-client.js';

/** What a client does without a server of its own: its reads are routed, its BEGIN is answered, and its block may stay lazy. */
export abstract class RoutingClient extends PoolClient implements RoutedClient {
  /** Its latest block that began lazily. */
  private block: LazyBlock | undefined = undefined;

  abstract get betweenTransactions(): boolean;

  get server(): Server | undefined {
    return this.relay.server;
  }

  get listening(): boolean {
    return this.relay.subscription?.listening === true;
  }

  get lazyBlock(): LazyBlock | undefined {
    return this.block?.state === 'lazy' ? this.block : undefined;
  }

  get busy(): boolean {
    return this.framer.held;
  }

  get migrated(): boolean {
    return this.betweenTransactions && !this.busy;
  }

  onAnswered(size: number, unnamed: UnnamedStatement | 'kept' | undefined): void {
    this.routed = undefined;
    this.state = 'ready';
    if (size > 0) this.lazyBlock?.onRead();
    if (unnamed !== 'kept') this.relay.setUnnamed(unnamed);
    this.relay.onConsumed();
    this.framer.discard(size);
    this.resume();
  }

  onDeclined(final = false): void {
    this.routed = undefined;
    this.state = this.lazyBlock?.onDeclined(final) ? 'ready' : 'declined';
    this.resume();
  }

  /** Offers a request to the router. Returns whether that has taken it. */
  route(request: ClassifiedRequest): boolean {
    const { pool } = this;
    if (!this.catchUp()) return true;
    if (!this.routable) return false;
    this.routed = pool.router.take(this, request);
    if (this.routed === undefined) return false;
    this.state = 'routed';
    return true;
  }

  postpone(): () => void {
    const routed = { withdraw: (): void => {} };
    this.routed = routed;
    this.state = 'routed';
    return () => {
      if (this.routed === routed) this.onAnswered(0, 'kept');
    };
  }

  needServer(): void {
    if (this.routed?.streaming) return;
    this.withdraw();
    this.acquire();
    this.resume();
  }

  hurry(): void {
    if (this.waitNode.queued) this.pool.waiters.promote(this.waitNode);
  }

  stopWaiting(): boolean {
    if (this.state !== 'waiting') return false;
    this.withdraw();
    this.state = 'ready';
    return true;
  }

  mayExclude(tags: readonly Tag[]): boolean {
    const { lazyBlocks } = this.pool.catalog;
    if (lazyBlocks.admits(this, tags)) return true;
    lazyBlocks.retry(this.relay.active ? () => this.resume() : this.postpone());
    return false;
  }

  protected override failBlock(): void {
    super.failBlock();
    if (this.lazyBlock === undefined) this.relay.failBlock();
    else this.lazyBlock.onFailed();
  }

  protected override acquire(): void {
    this.lazyBlock?.becomeReal();
    super.acquire();
  }

  /** A lazy block is known to the catalog of its pool, and so does not move to another. */
  protected override relocate(): boolean {
    const { lazyBlocks } = this.pool.catalog;
    if (!super.relocate()) return false;
    lazyBlocks.release(this);
    this.lazyBlock?.becomeReal();
    this.block?.end();
    if (this.status !== Status.Idle && this.state === 'ready') this.acquire();
    return true;
  }

  /** Deals with a message without a server, if that can be done. */
  protected handleAlone(frame: Frame): Verdict {
    const { relay, lazyBlock } = this;
    // One whose block has yet to reach a server is here again if it has given one back.
    if (lazyBlock === undefined && (this.status !== Status.Idle || this.need !== NO_NEED))
      return 'for a server';
    if (lazyBlock !== undefined && !this.catchUp()) return 'held';
    const request = relay.classify(frame);
    this.shape = request?.shape;
    if (lazyBlock?.fate !== undefined && !(request && endsBlock(request.shape))) {
      this.refuse(frame, lazyBlock.fate);
      return 'answered';
    }
    if (request === undefined) {
      lazyBlock?.onOtherMessage(frame);
      return 'for a server';
    }
    const verdict = lazyBlock?.handle(request) ?? (this.route(request) ? 'held' : 'for a server');
    const { shape } = request;
    if (verdict !== 'for a server' || shape.plannable) return verdict;
    if (shape.begin !== undefined)
      return !lazyBlock && this.deferBegin(request, shape.begin) ? 'answered' : verdict;
    // The blocks that it waits for may need the server that it would take.
    const { excludes } = this.pool.catalog.analyze(shape);
    return excludes.length === 0 || this.mayExclude(excludes) ? verdict : 'held';
  }

  /** A block that DDL has sent to get a server can still end without one. Returns whether this message has ended it. */
  protected endsUnserved(frame: Frame): boolean {
    const { block, relay } = this;
    const request = block?.awaitsServer ? relay.classify(frame) : undefined;
    if (request === undefined || !endsBlock(request.shape)) return false;
    return block?.handle(request) === 'answered' && this.stopWaiting();
  }

  protected leaveCatalog(): void {
    this.block?.end();
    this.pool.catalog.lazyBlocks.release(this);
  }

  private get routable(): boolean {
    const { generation } = this.session;
    return !this.unsure && generation !== undefined && !this.pool.logins.isOutdated(generation);
  }

  /** Unless the block is lazy, it takes its place in the queue at once, so that its statement need not wait longer for having been awaited. */
  private deferBegin(request: ClassifiedRequest, begin: Begin): boolean {
    const { pool, relay } = this;
    this.block?.end();
    this.block =
      pool.spec.lazyTransactions && this.routable ? LazyBlock.for(this, relay, pool, begin) : undefined;
    if (this.unsure || !relay.deferBegin(request, this.block !== undefined)) {
      this.block?.end();
      return false;
    }
    this.status = Status.InTransaction;
    this.askedEarly = this.block === undefined;
    if (this.askedEarly) this.acquire();
    return true;
  }
}
