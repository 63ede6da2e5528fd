/** `pgtether trace`: prints the messages of a session, or how those of two servers differ. */

import { diffArrays } from 'diff';
import { escapeControls } from '../../wire/describe.js';
import { formatMessage, type TracedMessage } from '../../wire/tracer.js';
import { Output } from './output.js';
import { record, type Session } from './record.js';

/** What two servers sent is held in memory to be compared. */
const MAX_COMPARED_BYTES = 256 * 1024 * 1024;
/** With more differences than this, all from the first on is shown as different. */
const MAX_EDITS = 2_000;
const HEX_BYTES_PER_LINE = 32;

export interface TraceFlags {
  readonly extended?: boolean;
  readonly pipeline?: boolean;
  readonly rich?: boolean;
  readonly hex?: boolean;
  readonly json?: boolean;
  readonly against?: string;
}

/** Returns whether the two servers differ. */
export async function trace(
  conninfo: string,
  statements: readonly string[],
  flags: TraceFlags,
): Promise<boolean> {
  const protocol = flags.pipeline ? 'pipeline' : flags.extended ? 'extended' : 'simple';
  const session: Session = { statements, protocol, rich: flags.rich === true };
  const output = new Output();
  let differ = false;
  try {
    if (flags.against === undefined) {
      await record(conninfo, session, (message) => output.write(render(message, flags)));
    } else {
      const first = await received(conninfo, session);
      const differences = compare(first, await received(flags.against, session));
      differ = differences.length > 0;
      for (const { message, ...where } of differences) output.write(render(message, flags, where));
      if (!differ && !flags.json) output.write(`The servers sent the same ${first.length} messages.`);
    }
  } catch (error) {
    if (output.abandoned) return differ;
    // The message may be a server's.
    throw output.failure ?? new Error(escapeControls((error as Error).message), { cause: error });
  }
  return differ;
}

interface Difference {
  readonly server: 'first' | 'second';
  readonly step: number;
  readonly message: TracedMessage;
}

/** The messages that only one of the servers sent. */
function compare(first: Received[], second: Received[]): Difference[] {
  const changes = diffArrays(first, second, {
    comparator: (a, b) => a.key === b.key,
    maxEditLength: MAX_EDITS,
  });
  const mismatch = first.findIndex(({ key }, at) => key !== second[at]?.key);
  const from = mismatch < 0 ? first.length : mismatch;
  const differences = changes?.filter(({ added, removed }) => added || removed) ?? [
    { added: false, value: first.slice(from) },
    { added: true, value: second.slice(from) },
  ];
  return differences.flatMap(({ added, value }) =>
    value.map(({ message, step }): Difference => ({ server: added ? 'second' : 'first', step, message })),
  );
}

interface Received {
  readonly message: TracedMessage;
  /** 0 is start-up, and each ReadyForQuery ends a step. */
  readonly step: number;
  /** Equal for messages that count as the same. */
  readonly key: string;
}

async function received(conninfo: string, session: Session): Promise<Received[]> {
  const messages: Received[] = [];
  let [step, size] = [0, 0];
  await record(conninfo, session, (message) => {
    if (message.direction === 'sent') return;
    size += message.bytes?.length ?? 0;
    if (size > MAX_COMPARED_BYTES)
      throw new Error(`--against compares at most ${MAX_COMPARED_BYTES / 2 ** 20} MiB`);
    messages.push({ message, step, key: `${step} ${comparable(message)}` });
    if (message.name === 'ReadyForQuery') step++;
  });
  return messages;
}

/** Leaves out process ids, cancel keys, salts and nonces. */
function comparable({ name, text, bytes }: TracedMessage): string {
  if (name === 'BackendKeyData') return name;
  if (bytes === undefined) return `${name} ${text}`;
  if (name === 'NotificationResponse') return `A${bytes.toString('latin1', 9)}`;
  return /^(?:MD5Password|SASLContinue) /.test(text) && name === 'Authentication'
    ? text.replace(/ .*/s, '')
    : bytes.toString('latin1');
}

function render(
  message: TracedMessage,
  { hex, json }: TraceFlags,
  difference?: Omit<Difference, 'message'>,
): string {
  const digits = hex || json ? message.bytes?.toString('hex') : undefined;
  if (json) {
    const { direction, name, text } = message;
    return JSON.stringify({ ...difference, direction, name, text, hex: digits ?? null });
  }
  const where =
    difference &&
    `${difference.server.padEnd(6)} ${difference.step === 0 ? 'start-up' : `step ${difference.step}`} `;
  const rows = digits?.match(new RegExp(`.{1,${2 * HEX_BYTES_PER_LINE}}`, 'g')) ?? [];
  const dump = rows.map((row) => `\n    ${row.replace(/..(?!$)/g, '$& ')}`);
  return (where ?? '') + formatMessage(message) + dump.join('');
}
