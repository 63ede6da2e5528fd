import { MessageChannel, type MessagePort, receiveMessageOnPort, Worker } from 'node:worker_threads';
import { createBirpc } from 'birpc';
import type { SupervisorService, WorkerInit, WorkerReport, WorkerService } from './services.js';

/** Through dist/, so that it holds when this file is run from its source. */
const ENTRY = new URL('../../dist/daemon/worker-thread.js', import.meta.url);

/** A worker that takes longer than this over a question is left out of the answer. */
export const ANSWER_MS = 1_000;

export interface ThreadData {
  readonly init: WorkerInit;
  /** For questions whose asker blocks, and the number of the last that was answered. */
  readonly syncPort: MessagePort;
  readonly answered: Int32Array;
}

/** A worker in a thread of its own, as the supervisor sees it. Calls fail once the thread has ended. */
export class Thread {
  readonly service: WorkerService;
  /** Resolves when the thread has ended, with the reason. */
  readonly ended: Promise<Error>;
  private readonly worker: Worker;
  private readonly syncPort: MessagePort;
  private readonly answered = new Int32Array(new SharedArrayBuffer(4));
  private questions = 0;

  constructor(init: WorkerInit, supervisor: SupervisorService) {
    const { port1, port2 } = new MessageChannel();
    const workerData: ThreadData = { init, syncPort: port2, answered: this.answered };
    // The program's own flags, such as --input-type, may not suit a worker.
    const worker = new Worker(ENTRY, { workerData, transferList: [port2], execArgv: [] });
    const service = createBirpc<WorkerService, SupervisorService>(supervisor, {
      post: (message) => worker.postMessage(message),
      on: (onMessage) => worker.on('message', onMessage),
      eventNames: ['wake'],
      timeout: -1,
    });
    this.worker = worker;
    this.syncPort = port1;
    this.service = service;
    this.ended = new Promise((resolve) => {
      let reason: Error | undefined;
      worker.once('error', (error) => {
        reason = error;
      });
      worker.once('exit', (code) => {
        reason ??= new Error(`its thread ended with code ${code}`);
        service.$close(reason);
        resolve(reason);
      });
    });
  }

  /** Blocks this thread until the worker has answered. */
  reportNow(): WorkerReport | undefined {
    const { syncPort, answered } = this;
    const question = ++this.questions;
    syncPort.postMessage(question);
    for (let last = Atomics.load(answered, 0); last !== question; last = Atomics.load(answered, 0)) {
      if (Atomics.wait(answered, 0, last, ANSWER_MS) === 'timed-out') return undefined;
    }
    for (;;) {
      const answer = receiveMessageOnPort(syncPort)?.message as
        | { question: number; report: WorkerReport }
        | undefined;
      if (answer === undefined || answer.question === question) return answer?.report;
    }
  }

  async stop(): Promise<void> {
    await this.worker.terminate();
  }
}
