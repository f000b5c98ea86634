// One rate: its latest value, over its last minutes.
/** @import {Rates, Sample} from '../../types.js' */

import uPlot from '/web/vendor/uplot.js';
import { t } from '../../i18n.js';
import { clock, compact, minute, number } from '../../lib/format.js';
import { html, useEffect, useLayoutEffect, useRef, useState } from '../../ui.js';

export const SPAN_S = 600;
/** A node that has just started shows a minute, and not a sliver of ten. */
const SHORTEST_SPAN_S = 60;
const HEIGHT = 104;

/** @param {HTMLElement} box @param {(index: number | null) => void} onPoint @returns {uPlot.Options} */
function options(box, onPoint) {
  // Read at each drawing, so that the canvas follows a change of theme.
  const colour = (/** @type {string} */ name, alpha = '') => () => getComputedStyle(box).getPropertyValue(name) + alpha;
  const axis = { stroke: colour('--muted'), font: '11px system-ui, sans-serif', ticks: { show: false }, gap: 4 };
  return {
    width: box.clientWidth,
    height: HEIGHT,
    padding: [8, 4, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - SHORTEST_SPAN_S), last] },
      y: { range: (_, __, most) => [0, Math.max(most * 1.1, 2)] },
    },
    axes: [
      { ...axis, size: 20, space: 60, incrs: [60, 120, 300, 600], grid: { show: false }, values: (_, at) => at.map((s) => minute(s * 1000)) },
      { ...axis, size: 38, space: 24, grid: { stroke: colour('--line'), width: 1 }, values: (_, all) => all.map((value) => compact(value)) },
    ],
    series: [{}, { stroke: colour('--series'), fill: colour('--series', '22'), width: 1.5, points: { show: false } }],
    hooks: { setCursor: [(plot) => onPoint(plot.cursor.idx ?? null)] },
  };
}

/** @param {{rate: keyof Rates, samples: Sample[]}} props */
export function Plot({ rate, samples }) {
  const box = useRef(/** @type {HTMLElement | null} */ (null));
  const plot = useRef(/** @type {uPlot | null} */ (null));
  const [index, setIndex] = useState(/** @type {number | null} */ (null));
  useLayoutEffect(() => {
    const element = /** @type {HTMLElement} */ (box.current);
    const drawn = (plot.current = new uPlot(options(element, setIndex), [[], []], element));
    const sizes = new ResizeObserver(() => drawn.setSize({ width: element.clientWidth, height: HEIGHT }));
    sizes.observe(element);
    return () => {
      sizes.disconnect();
      drawn.destroy();
    };
  }, []);
  useEffect(() => {
    plot.current?.setData([samples.map(({ at }) => Date.parse(at) / 1000), samples.map((sample) => sample[rate])]);
  }, [samples]);

  const [shown, title] = [samples.at(index ?? -1), t(`rate.${rate}`)];
  const peak = t('rate.peak', { peak: compact(Math.max(0, ...samples.map((sample) => sample[rate]))) });
  return html`
    <section class="panel tile ${rate}" aria-label=${title}>
      <h2>${title}</h2>
      <div class="reading">
        <strong>${shown ? number(shown[rate]) : '–'}</strong>
        <span class="muted small">${shown && index !== null ? clock(shown.at) : peak}</span>
      </div>
      <div class="plot" ref=${box} aria-hidden="true" />
    </section>`;
}
