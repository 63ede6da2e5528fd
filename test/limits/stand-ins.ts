/** What the pooler's parts need around them, with no socket and no clock. */

import { vi } from 'vitest';
import { parseConfig } from '../../src/config/load.js';
import type { Channel } from '../../src/io/channel.js';
import { OutageLog } from '../../src/io/outage-log.js';
import type { Runtime } from '../../src/io/runtime.js';
import { Server } from '../../src/server/server.js';
import { Settings } from '../../src/session/settings.js';

export const times = (count: number, step: (at: number) => unknown) => {
  for (let at = 0; at < count; at++) step(at);
};

export class IdleChannel implements Channel {
  listener: Channel['listener'];
  readonly outdated = false;
  readonly sending = false;
  paused = false;
  describe = () => ({ remote: undefined, local: undefined, tls: undefined });
  write = () => true;
  end = () => {};
  destroy = () => {};

  pause() {
    this.paused = true;
  }

  resume() {
    this.paused = false;
  }

  receive(bytes: Buffer) {
    this.listener?.onData(bytes, bytes.length);
  }
}

/** Its time is always 0. `channels` are those that it has been asked to open. */
export function idleHost(ini = '[pgtether]', parts: Partial<Runtime> = {}) {
  const channels: IdleChannel[] = [];
  const warnings: string[] = [];
  const ignore = () => {};
  const log = {
    debug: ignore,
    info: ignore,
    warn: (_, message) => void warnings.push(message),
    error: ignore,
  };
  const runtime = {
    config: parseConfig(ini).config,
    log,
    outages: new OutageLog(log, () => 0),
    now: () => 0,
    nextId: () => 1,
    defer: ignore,
    connect: () => channels[channels.push(new IdleChannel()) - 1],
    ...parts,
  } as Runtime;
  return { runtime, channels, warnings };
}

export function idleServer() {
  const channel = new IdleChannel();
  const owner = { onServerClosing: vi.fn(), onServerClosed: vi.fn() };
  const route = { host: '127.0.0.1', port: 1 };
  const greeting = { route, cancelKey: Buffer.alloc(8), reported: Settings.NONE, facts: undefined };
  return { server: new Server(1, channel, owner, Settings.NONE, 0, greeting), channel };
}
