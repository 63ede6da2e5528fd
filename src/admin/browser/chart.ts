import type UPlot from 'uplot';
import { formatClock, NOTHING } from './format.js';
import type { Rates } from './rates.js';

declare const uPlot: typeof UPlot;

const MAX_POINTS = 300;
/** The time axis starts this wide, and grows with the points. */
const MIN_SPAN_SECONDS = 30;
const HEIGHT = 190;

export interface Line {
  readonly label: string;
  readonly of: keyof Rates;
  /** The name of a CSS variable. */
  readonly colour: string;
  /** For a line that often lies on another. */
  readonly dash?: number[];
}

/** Some of the rates over time. Its legend gives the values under the pointer, or else the latest. */
export class Chart {
  private readonly points: { readonly seconds: number; readonly rates: Rates | undefined }[] = [];
  private readonly plot: UPlot;

  constructor(
    parent: HTMLElement,
    private readonly lines: readonly Line[],
    format: (value: number) => string,
  ) {
    const colour = (name: string) => (): string => getComputedStyle(parent).getPropertyValue(name);
    const size = (): { width: number; height: number } => ({ width: parent.clientWidth, height: HEIGHT });
    const axis = {
      stroke: colour('--muted'),
      grid: { stroke: colour('--line'), width: 1 },
      ticks: { show: false },
    };
    const clock = (seconds: number): string => formatClock(1000 * seconds);
    const series = lines.map(
      (line): UPlot.Series => ({
        label: line.label,
        stroke: colour(line.colour),
        width: 2,
        dash: line.dash,
        // A value between two gaps has no line.
        points: { show: true, size: 3, width: 0, fill: colour(line.colour) },
        value: (_plot, pointed, _series, at) => {
          const value = at === null ? this.points.at(-1)?.rates?.[line.of] : pointed;
          return typeof value === 'number' ? format(value) : NOTHING;
        },
      }),
    );
    const options: UPlot.Options = {
      ...size(),
      cursor: { y: false, drag: { x: false } },
      // A canvas needs a colour's value, but the legend can follow the variable.
      legend: { markers: { width: 0, fill: (_plot, at) => `var(${lines[at - 1]?.colour})` } },
      scales: {
        x: { range: (_plot, min, max) => [Math.min(min, max - MIN_SPAN_SECONDS), max] },
        y: { range: (_plot, _min, max) => [0, 1.1 * max || 1] },
      },
      axes: [
        { ...axis, size: 30, space: 90, grid: { show: false }, values: (_plot, ticks) => ticks.map(clock) },
        { ...axis, size: 60, values: (_plot, ticks) => ticks.map(format) },
      ],
      series: [{}, ...series],
    };
    this.plot = new uPlot(options, this.data(), parent);
    new ResizeObserver(() => requestAnimationFrame(() => this.plot.setSize(size()))).observe(parent);
    matchMedia('(prefers-color-scheme: dark)').addEventListener('change', () => this.plot.redraw(true, true));
  }

  /** Without rates, it leaves a gap. */
  add(atMs: number, rates: Rates | undefined): void {
    if (this.points.push({ seconds: atMs / 1000, rates }) > MAX_POINTS) this.points.shift();
    this.plot.setData(this.data());
    this.plot.setLegend({});
  }

  private data(): UPlot.AlignedData {
    return [
      this.points.map(({ seconds }) => seconds),
      ...this.lines.map(({ of }) => this.points.map(({ rates }) => rates?.[of] ?? null)),
    ];
  }
}
