import type { Resets } from './analysis.js';

/** Follows a text's statements in order, to tell which settings they leave at their defaults. */
export class ResetLog {
  private all = false;
  private readonly names = new Set<string>();
  private readonly local = new Set<string>();

  resetAll(): void {
    this.all = true;
    this.names.clear();
    this.local.clear();
  }

  reset(name: string, local: boolean): void {
    if (this.all) {
      if (!local) this.names.delete(name);
      return;
    }
    if (!local) this.local.delete(name);
    else if (!this.names.has(name)) this.local.add(name);
    this.names.add(name);
  }

  set(name: string, local: boolean): void {
    if (this.all) {
      if (!local) this.names.add(name);
      return;
    }
    // SET LOCAL hides a session's reset only until the transaction ends.
    if (this.local.delete(name) || !local) this.names.delete(name);
  }

  result(): Resets | undefined {
    if (!this.all && this.names.size === 0) return undefined;
    return { all: this.all, names: [...this.names], local: [...this.local] };
  }
}
