import { ProcessLink } from './process-link.js';
import { type Child, type Handover, invoke, type Parent, proxyFor, VERSION } from './protocol.js';

/** The first after standard error. */
export const PARENT_DESCRIPTOR = 3;

/** A new process's link to the one that has started it. It is opened before all else, to say why a start has failed. */
export class Inheritance {
  /** Set before the parent is told that this process is ready, and so before it asks for anything. */
  service: Child | undefined;
  readonly link: ProcessLink<Parent, Child> = new ProcessLink<Parent, Child>(
    PARENT_DESCRIPTOR,
    proxyFor((method, args) => invoke(this.service as Child, method, args)),
  );

  async handover(): Promise<Handover> {
    const handover = await this.link.remote.handover();
    if (handover.version === VERSION) return handover;
    throw new Error(
      `the running pooler hands over in version ${handover.version}, and the installed one knows only version ${VERSION}; stop or drain the one, and start the other`,
    );
  }

  async fail(reason: string): Promise<void> {
    await this.link.remote.failed(reason).catch(() => {});
    this.link.close();
  }
}
