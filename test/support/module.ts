/** The server module, as the global set-up built it for the PostgreSQL under test. */

import { inject } from 'vitest';

export type Facts = 'module' | 'probe';
export type Build = { readonly path: string } | { readonly failure: string };

declare module 'vitest' {
  interface ProvidedContext {
    facts: Facts | undefined;
    moduleBuild: Build;
    exampleBuild: Build;
  }
}

/** Where the pooler learns a session's state in this run. Under 'module', `usePostgres` preloads it. */
export const FACTS: Facts = inject('facts') ?? 'probe';

/** For shared_preload_libraries or session_preload_libraries. */
export function moduleLibrary(): string {
  return pathOf(inject('moduleBuild'));
}

/** The module that shows how to use the hook. */
export function exampleLibrary(): string {
  return pathOf(inject('exampleBuild'));
}

function pathOf(build: Build): string {
  if ('failure' in build) throw new Error(build.failure);
  return build.path;
}
