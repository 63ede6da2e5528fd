/** Whatever is shown goes in through `textContent`, so nobody's text can become markup. */

import { formatClock } from './format.js';

export function element(tag: string, text = '', className = ''): HTMLElement {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** A part of the page that each poll draws anew, unless that would take away what someone is about to copy. */
export class Region {
  private readonly content = element('div');
  private readonly frozen = Object.assign(element('span', '', 'frozen'), { hidden: true });
  private drawnAtMs = 0;

  constructor(parent: HTMLElement) {
    parent.append(this.frozen, this.content);
    addEventListener('resize', () => this.fit());
    document.addEventListener('selectionchange', () => this.sayIfFrozen());
  }

  show(nowMs: number, ...nodes: readonly Node[]): void {
    if (this.selected) return;
    this.drawnAtMs = nowMs;
    this.content.replaceChildren(...nodes);
    this.fit();
  }

  private get selected(): boolean {
    const selection = getSelection();
    if (selection?.isCollapsed !== false || !this.content.hasChildNodes()) return false;
    return selection.containsNode(this.content, true);
  }

  private sayIfFrozen(): void {
    this.frozen.hidden = !this.selected;
    this.frozen.textContent = `Frozen at ${formatClock(this.drawnAtMs)} while text is selected`;
  }

  /** A table that is too wide for the screen becomes a list, in which each cell has its own title. */
  private fit(): void {
    const frames = Array.from(this.content.querySelectorAll('.table'));
    for (const frame of frames) frame.classList.remove('stacked');
    for (const frame of frames.filter((each) => each.scrollWidth > each.clientWidth))
      frame.classList.add('stacked');
  }
}
