import type { Child } from '../postgres/child.js';
import type { Cluster } from '../postgres/cluster.js';

const END_OF_REPLY = '--end-of-reply--';

/** One psql that stays connected between statements. An error ends it. */
export class PsqlSession {
  private readonly psql: Child;
  private output = '';

  constructor(cluster: Cluster, url: string) {
    this.psql = cluster.client('psql', ['-XAtqw', '-v', 'ON_ERROR_STOP=1', url]);
    this.psql.process.stdout.setEncoding('utf8').on('data', (text: string) => {
      this.output += text;
    });
  }

  /** Runs one statement, and returns its rows. */
  async ask(statement: string): Promise<string> {
    this.output = '';
    this.psql.process.stdin.write(`${statement};\n\\echo ${END_OF_REPLY}\n`);
    await this.until(`it answered "${statement}"`, () => this.output.endsWith(`${END_OF_REPLY}\n`));
    return this.output.replace(END_OF_REPLY, '').trim();
  }

  /** Waits for something that must happen while this client is still connected. */
  until(goal: string, reached: () => boolean): Promise<void> {
    return this.psql.until(goal, reached);
  }

  async close(): Promise<void> {
    this.psql.process.stdin.end();
    await this.psql.succeeded();
  }
}
