/** `pgtether trace`: prints the messages of a session, or how those of two servers differ. */

import { diffArrays } from 'diff';
import { formatMessage, type TracedMessage } from '../../wire/tracer.js';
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
  if (flags.against === undefined) {
    await record(conninfo, session, (message) => print(message, flags));
    return false;
  }
  const [first, second] = [await received(conninfo, session), await received(flags.against, session)];
  const changes = diffArrays(first, second, {
    comparator: (a, b) => a.key === b.key,
    maxEditLength: MAX_EDITS,
  });
  const from = first.findIndex(({ key }, at) => key !== second[at]?.key);
  const differences = changes?.filter(({ added, removed }) => added || removed) ?? [
    { added: false, value: first.slice(from) },
    { added: true, value: second.slice(from) },
  ];
  for (const { added, value } of differences) {
    for (const { message, step } of value)
      print(message, flags, { server: added ? 'second' : 'first', step });
  }
  if (differences.length === 0 && !flags.json)
    console.log(`The servers sent the same ${first.length} messages.`);
  return differences.length > 0;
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
  if (bytes === undefined || name === 'BackendKeyData') return name;
  if (name === 'NotificationResponse') return `A${bytes.toString('latin1', 9)}`;
  return /^(?:MD5Password|SASLContinue) /.test(text) && name === 'Authentication'
    ? text.replace(/ .*/s, '')
    : bytes.toString('latin1');
}

function print(
  message: TracedMessage,
  { hex, json }: TraceFlags,
  difference?: { readonly server: 'first' | 'second'; readonly step: number },
): void {
  const digits = hex || json ? message.bytes?.toString('hex') : undefined;
  if (json) {
    const { direction, name, text } = message;
    console.log(JSON.stringify({ ...difference, direction, name, text, hex: digits ?? null }));
    return;
  }
  const where =
    difference &&
    `${difference.server.padEnd(6)} ${difference.step === 0 ? 'start-up' : `step ${difference.step}`} `;
  console.log((where ?? '') + formatMessage(message));
  for (const line of digits?.match(new RegExp(`.{1,${2 * HEX_BYTES_PER_LINE}}`, 'g')) ?? []) {
    console.log(`    ${line.replace(/..(?!$)/g, '$& ')}`);
  }
}
