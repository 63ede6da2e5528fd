import { ConfigError, located, type Place } from './config-error.js';

const MAX_FAULTS = 100;

/** What is wrong with a configuration. Reading goes on after a fault, so that all can be reported at once. */
export class Findings {
  /** The first hundred. */
  readonly faults: ConfigError[] = [];
  readonly warnings: string[] = [];

  warn(place: Place, text: string): void {
    this.warnings.push(located(place, text));
  }

  fault(place: Place, cause: string): void {
    this.add(new ConfigError(place, cause));
  }

  add(fault: ConfigError): void {
    if (this.faults.length < MAX_FAULTS) this.faults.push(fault);
  }

  /** Undefined if the step found a fault. */
  attempt<T>(step: () => T): T | undefined {
    try {
      return step();
    } catch (error) {
      if (!(error instanceof ConfigError)) throw error;
      this.add(error);
      return undefined;
    }
  }

  throwFirstFault(): void {
    if (this.faults[0]) throw this.faults[0];
  }
}
