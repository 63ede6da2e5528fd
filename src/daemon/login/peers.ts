import type { Usage } from '../../admin/controls.js';
import type { Channel } from '../../io/channel.js';
import type { Runtime } from '../../io/runtime.js';
import { writeCancelRequest } from '../../wire/startup.js';
import { MessageWriter } from '../../wire/writer.js';
import { forwarded, peerOf } from './cancel-key.js';

/** For all peers together, those under way included. More are dropped. */
const MAX_QUEUED = 10_000;

interface Request {
  readonly peerId: number;
  readonly key: Buffer;
  readonly sinceMs: number;
  readonly done: () => void;
  channel?: Channel;
}

/** The requests for one peer. Those beyond its pool_size wait their turn. */
interface Line {
  readonly waiting: Set<Request>;
  underWay: number;
}

/** Passes a cancel request to the pooler that has its client, when a balancer has sent it here. */
export class Peers {
  private readonly requests = new Set<Request>();
  private readonly lines = new Map<number, Line>();

  constructor(private readonly runtime: Runtime) {}

  /** Calls `done` when the peer has hung up, which it does once the cancel has had its effect. */
  forward(given: Buffer, done: () => void): void {
    const [peerId, key] = [peerOf(given), forwarded(given)];
    if (key === undefined || !this.runtime.config.peers.has(peerId) || this.requests.size >= MAX_QUEUED) {
      this.runtime.log.warn({ peer: peerId }, 'a cancel request could not be passed on');
      done();
      return;
    }
    const request = { peerId, key, sinceMs: this.runtime.now(), done };
    this.requests.add(request);
    this.lineOf(peerId).waiting.add(request);
    this.sendNext(peerId);
  }

  usage(): Usage['cancelsToPeers'] {
    return Array.from(this.requests, ({ peerId, channel }) => ({ peerId, waiting: channel === undefined }));
  }

  tick(nowMs: number): void {
    const { cancelWaitTimeoutMs } = this.runtime.config;
    if (cancelWaitTimeoutMs === 0 || this.requests.size === 0) return;
    const late = [...this.requests].filter(({ sinceMs }) => nowMs - sinceMs > cancelWaitTimeoutMs);
    this.finishAll(late, 'cancel_wait_timeout');
  }

  closeAll(): void {
    this.finishAll([...this.requests]);
  }

  private lineOf(peerId: number): Line {
    const line = this.lines.get(peerId) ?? { waiting: new Set<Request>(), underWay: 0 };
    this.lines.set(peerId, line);
    return line;
  }

  private sendNext(peerId: number): void {
    const { peers, defaultPoolSize } = this.runtime.config;
    const peer = peers.get(peerId);
    const line = this.lineOf(peerId);
    const [request] = line.waiting;
    if (peer === undefined || request === undefined) return;
    if (line.underWay >= ((peer.poolSize ?? defaultPoolSize) || Infinity)) return;
    line.waiting.delete(request);
    line.underWay++;
    const channel = this.runtime.connect({ host: peer.host, port: peer.port, peer: true });
    const out = new MessageWriter();
    writeCancelRequest(out, request.key);
    request.channel = channel;
    channel.listener = {
      onData: () => {},
      onDrain: () => {},
      onEnd: () => this.finish(request),
      onClose: (error) => this.finish(request, error?.message),
    };
    channel.write(out.toBuffer(), 0, out.size);
  }

  /** The newest first, or each would be sent as the one before it made way. */
  private finishAll(requests: Request[], cause?: string): void {
    for (const request of requests.reverse()) this.finish(request, cause);
  }

  private finish(request: Request, cause?: string): void {
    if (!this.requests.delete(request)) return;
    if (cause !== undefined)
      this.runtime.log.warn({ peer: request.peerId, cause }, 'a cancel request could not be passed on');
    const line = this.lineOf(request.peerId);
    if (!line.waiting.delete(request)) line.underWay--;
    request.channel?.destroy();
    request.done();
    this.sendNext(request.peerId);
  }
}
