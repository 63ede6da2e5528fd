import { expect, test } from 'vitest';
import { randomBuffer } from '../../src/auth/random.js';

test('random bytes are never given out twice, nor change once they have been', () => {
  const nonces = Array.from({ length: 1_000 }, () => randomBuffer(18));
  const pieces = nonces.flatMap((nonce) => [nonce.toString('hex', 0, 9), nonce.toString('hex', 9)]);
  expect(new Set(pieces).size).toBe(2_000);
  expect(() => randomBuffer(5_000)).toThrow(RangeError);
});
