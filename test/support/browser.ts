/** Chromium, for the tests of pages. CHROMIUM names the program, where it is not on PATH. */

import { type Browser, type BrowserContextOptions, chromium, type Page } from 'playwright-core';
import { afterAll, beforeAll, beforeEach, onTestFinished } from 'vitest';
import { findProgram, needProgram } from './outside-programs.js';

export interface Visit {
  readonly page: Page;
  /** Every URL that the page has asked for, its own first. */
  readonly requests: readonly string[];
  /** Uncaught errors, dialogs, and errors on the console, which include whatever the page's policy blocked. */
  readonly problems: readonly string[];
}

/** The page is closed when the test ends. */
export type Open = (url: string, options?: BrowserContextOptions) => Promise<Visit>;

/** One browser for the file or suite that calls this. Without Chromium its tests are skipped, but fail in CI. */
export function useBrowser(): Open {
  const executablePath = findProgram('chromium');
  let browser: Browser;

  if (executablePath === undefined) {
    beforeEach(({ skip }) => void needProgram('chromium', skip));
  } else {
    beforeAll(async () => {
      // Playwright's own flags already turn off updates, sync and other traffic in the background.
      browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
    });
    afterAll(() => browser?.close());
  }

  return async (url, options) => {
    const page = await browser.newPage(options);
    onTestFinished(() => page.close());
    const requests: string[] = [];
    const problems: string[] = [];
    page.on('request', (request) => requests.push(request.url()));
    page.on('pageerror', (error) => problems.push(error.message));
    page.on('console', (message) => message.type() === 'error' && problems.push(message.text()));
    page.on('dialog', (dialog) => {
      problems.push(`dialog: ${dialog.message()}`);
      return dialog.dismiss();
    });
    await page.goto(url);
    return { page, requests, problems };
  };
}
