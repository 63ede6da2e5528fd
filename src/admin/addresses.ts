import { lookup } from 'node:dns/promises';

/** The errors of a machine that lacks one address family. */
const NO_SUCH_FAMILY: readonly unknown[] = ['EAFNOSUPPORT', 'EADDRNOTAVAIL'];

/**
 * Listens once on every address of each name, where `*` is all of the machine's. Each name must have one that works.
 * An address that a wildcard among them covers is left to that, since the system would refuse the second socket.
 */
export async function listenOnEach(
  names: readonly string[],
  listen: (address: string) => Promise<void>,
): Promise<void> {
  const lists = await Promise.all(names.map(addressesOf));
  const all = new Set(lists.flat());
  const failureOf = new Map<string, Error | undefined>();
  for (const list of lists) {
    const addresses = list.map((address) => (all.has(wildcardOf(address)) ? wildcardOf(address) : address));
    for (const address of addresses) {
      if (failureOf.has(address)) continue;
      failureOf.set(address, undefined);
      await listen(address).catch((error: NodeJS.ErrnoException) => {
        if (!NO_SUCH_FAMILY.includes(error.code)) throw error;
        failureOf.set(address, error);
      });
    }
    const failures = addresses.map((address) => failureOf.get(address));
    if (!failures.includes(undefined)) throw failures.at(-1);
  }
}

/** Where a program on this machine finds a socket that listens on `address`. */
export function reachableAt(address: string): string {
  return { '0.0.0.0': '127.0.0.1', '::': '::1' }[address] ?? address;
}

async function addressesOf(name: string): Promise<string[]> {
  return name === '*' ? ['0.0.0.0', '::'] : (await lookup(name, { all: true })).map(({ address }) => address);
}

function wildcardOf(address: string): string {
  return address.includes(':') ? '::' : '0.0.0.0';
}
