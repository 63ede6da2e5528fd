import type { Channel } from '../../io/channel.js';

/** Passes bytes both ways, each only as fast as the other side takes them. Resolves when both channels have closed. */
export async function relayBytes(one: Channel, other: Channel): Promise<void> {
  await Promise.all([pass(one, other), pass(other, one)]);
}

function pass(from: Channel, to: Channel): Promise<void> {
  let ended = false;
  const end = (): void => {
    if (!ended) to.end();
    ended = true;
  };
  return new Promise((resolve) => {
    from.listener = {
      onData: (chunk, length) => void (to.write(chunk, 0, length) || from.pause()),
      onDrain: () => to.resume(),
      onEnd: end,
      onClose: () => {
        end();
        // It must be read from, for its end to be seen.
        to.resume();
        resolve();
      },
    };
    from.resume();
  });
}
