/** Where a worker's thread begins. */

import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { createBirpc } from 'birpc';
import type { Log } from '../io/log.js';
import type { SupervisorService, WorkerService } from './services.js';
import type { ThreadData } from './thread.js';
import { PoolWorker } from './worker.js';

const { init, syncPort, answered } = workerData as ThreadData;
const port = parentPort as MessagePort;

const supervisor = createBirpc<SupervisorService, Partial<WorkerService>>(
  {},
  {
    post: (message) => port.postMessage(message),
    on: (onMessage) => port.on('message', onMessage),
    // The first calls come before there is a worker.
    resolver: async (name) => {
      const worker = await started;
      return (worker[name as keyof WorkerService] as (...args: unknown[]) => unknown).bind(worker);
    },
    eventNames: ['wake', 'log'],
    timeout: -1,
  },
);

function logAs(level: keyof Log): Log[keyof Log] {
  return (fields, message) => void supervisor.log(level, { ...fields, worker: init.worker }, message);
}

const log = { debug: logAs('debug'), info: logAs('info'), warn: logAs('warn'), error: logAs('error') };
const started: Promise<PoolWorker> = PoolWorker.start(init, log, supervisor);
const worker = await started;

syncPort.on('message', (question: number) => {
  syncPort.postMessage({ question, report: worker.reportNow() });
  Atomics.store(answered, 0, question);
  Atomics.notify(answered, 0);
});
