import { closeSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { socketPairs } from '../../src/daemon/restart/handles.js';
import { Passed, ProcessLink } from '../../src/daemon/restart/process-link.js';

test('a socket that is closed while its call waits to be sent is missing, and the link goes on', async () => {
  const [[near, far], [closed, open]] = await socketPairs(2);
  const service = {
    async take(_ballast: string, { descriptor }: Passed) {
      if (descriptor !== undefined) closeSync(descriptor);
      return descriptor !== undefined;
    },
  };
  const links = [near, far].map((end) => new ProcessLink<typeof service, typeof service>(end, service));
  onTestFinished(() => links[0].close());
  const { remote } = links[0];
  const calls = [
    remote.take('x'.repeat(4 * 1024 * 1024), new Passed(open)),
    remote.take('', new Passed(closed)),
    remote.take('', new Passed(open)),
  ];
  closeSync(closed);
  expect(await Promise.all(calls)).toEqual([true, false, true]);
  closeSync(open);
});
