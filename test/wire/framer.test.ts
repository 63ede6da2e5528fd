import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { Frame } from '../../src/wire/frame.js';
import { Framer } from '../../src/wire/framer.js';
import { message } from '../support/messages.js';

const bodies = fc.array(fc.uint8Array({ maxLength: 300, size: 'max' }), { minLength: 1, maxLength: 20 });
const cuts = fc.array(fc.integer({ min: 1, max: 400 }), { minLength: 1 });

test('however input is cut, gathered and held, each message is delivered once and whole', () => {
  fc.assert(
    fc.property(
      bodies,
      cuts,
      fc.integer({ min: 5, max: 400 }),
      fc.infiniteStream(fc.boolean()),
      (sent, sizes, gathered, holds) => {
        const messages = sent.map((body) => message('d', Buffer.from(body)));
        const received: Buffer[] = [];
        const copy = (frame: Frame) => Buffer.from(frame.bytes.subarray(frame.start, frame.end));
        let holding = true;
        const framer = new Framer({
          gather: (_, size) => Math.min(size, gathered),
          onMessage(frame) {
            if (holding && holds.next().value) return false;
            expect(frame.end - frame.start).toBeGreaterThanOrEqual(
              Math.min(gathered, frame.end - frame.start + frame.remaining),
            );
            received.push(copy(frame));
            return true;
          },
          onRest: (frame) => void received.push(Buffer.concat([received.pop() as Buffer, copy(frame)])),
        });

        const input = Buffer.concat(messages);
        const shared = Buffer.alloc(400);
        for (let at = 0, turn = 0; at < input.length; turn++) {
          const length = input.copy(shared, 0, at, at + (sizes[turn % sizes.length] as number));
          framer.push(shared, length);
          shared.fill(0xff);
          at += length;
          if (turn % 3 === 0) framer.resume();
        }
        holding = false;
        framer.resume();
        expect(received).toEqual(messages);
        expect(framer.backlogBytes).toBe(0);
      },
    ),
  );
});

test('a length below 4 is refused', () => {
  const framer = new Framer({ gather: (_, size) => size, onMessage: () => true, onRest() {} });
  expect(() => framer.push(Buffer.from('Q\0\0\0\x03'), 5)).toThrow('invalid message length');
});
