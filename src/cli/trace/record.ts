import { open } from '../../client/client.js';
import { Conversation } from '../../client/conversation.js';
import { DatabaseError, UsageError } from '../../client/errors.js';
import { exchange, refuseCopyIn, writeQueryText } from '../../client/exchanges.js';
import { writeParseText } from '../../client/execution.js';
import { copyDirection } from '../../client/sql-text.js';
import { writeBind, writeDescribe, writeExecute, writeSync } from '../../wire/frontend.js';
import { Backend, Target } from '../../wire/protocol.js';
import type { TracedMessage } from '../../wire/tracer.js';

export interface Session {
  readonly statements: readonly string[];
  /** 'pipeline' sends them all under one Sync. */
  readonly protocol: 'simple' | 'extended' | 'pipeline';
  readonly rich: boolean;
}

/** Connects, runs the statements and leaves. An error of a statement is one more message, and no failure. */
export async function record(
  conninfo: string,
  { statements, protocol, rich }: Session,
  trace: (message: TracedMessage) => void,
): Promise<void> {
  if (protocol !== 'simple' && statements.some((text) => copyDirection(text) === 'in')) {
    throw new UsageError('COPY FROM STDIN can be traced in the simple protocol only');
  }
  const ignore = (): void => {};
  const established = await open(conninfo, { rich, trace });
  const conversation = new Conversation(established, {
    onNotice: ignore,
    onNotification: ignore,
  });
  const write = (texts: readonly string[]): void => {
    const { out } = conversation;
    if (protocol === 'simple') {
      writeQueryText(conversation, texts.join(''));
      return;
    }
    for (const text of texts) {
      writeParseText(conversation, '', text);
      writeBind(out, '', '');
      writeDescribe(out, Target.Portal, '');
      writeExecute(out, '');
    }
    writeSync(out);
  };
  try {
    for (const texts of protocol === 'pipeline' ? [statements] : statements.map((text) => [text])) {
      await exchange(
        conversation,
        true,
        () => write(texts),
        ({ type }) => {
          if (type === Backend.CopyInResponse) refuseCopyIn(conversation);
          return false;
        },
      ).catch((error: unknown) => {
        if (!(error instanceof DatabaseError)) throw error;
      });
    }
  } finally {
    conversation.close();
    await conversation.closed;
  }
}
