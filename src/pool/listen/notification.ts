import type { Frame } from '../../wire/frame.js';

/** What one that is kept counts for beside its bytes. */
const OVERHEAD_BYTES = 64;

/** Its strings are byte strings, in the encoding of whoever listens. */
export interface Notification {
  readonly channel: string;
  readonly payload: string;
  /** The whole message. All who get it share these. */
  readonly bytes: Buffer;
}

export function readNotification(frame: Frame): Notification {
  frame.rewind().int32();
  const [channel, payload] = [frame.string(), frame.string()];
  return { channel, payload, bytes: Buffer.from(frame.bytes.subarray(frame.start, frame.end)) };
}

export function sizeOf({ bytes }: Notification): number {
  return bytes.length + OVERHEAD_BYTES;
}

export function listenTo(channel: string): string {
  return `LISTEN ${quote(channel)}`;
}

export function unlistenFrom(channel: string): string {
  return `UNLISTEN ${quote(channel)}`;
}

/** No encoding has a double quote inside a character. */
function quote(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

/** The ListenConnection's notifications, less the last ones of each channel, which the server has too. */
export function without(
  fromListenConnection: readonly Notification[],
  fromServer: readonly Notification[],
): Notification[] {
  const shared = new Map<string, number>();
  for (const { channel } of fromServer) shared.set(channel, (shared.get(channel) ?? 0) + 1);
  const isOwn = ({ channel }: Notification): boolean => {
    const left = shared.get(channel) ?? 0;
    shared.set(channel, left - 1);
    return left <= 0;
  };
  return fromListenConnection.toReversed().filter(isOwn).reverse();
}
