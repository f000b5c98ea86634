import { html } from '../ui.js';

const PATHS = {
  monitor: 'M3 12h4l3-8 4 16 3-8h4',
  directory: 'M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z',
  tasks: 'M4 7l2 2 3-4M4 17l2 2 3-4M13 7h7M13 17h7',
  audit: 'M12 3l8 3v6c0 4-3 8-8 9-5-1-8-5-8-9V6zM9 12l2 2 4-4',
  guide: 'M12 6c-2-2-6-2-9-1v14c3-1 7-1 9 1 2-2 6-2 9-1V5c-3-1-7-1-9 1v14',
  search: 'M11 4a7 7 0 100 14 7 7 0 000-14zM16 16l5 5',
  lock: 'M5 11h14v10H5zM8 11V7a4 4 0 018 0v4',
  copy: 'M9 9h11v11H9zM15 5V4H4v11h1',
  check: 'M5 12l5 5 9-10',
  pause: 'M8 5v14M16 5v14',
  play: 'M7 4l13 8-13 8z',
  download: 'M12 4v11M7 11l5 5 5-5M5 20h14',
  alert: 'M12 3l10 18H2zM12 10v4M12 17.5v.5',
  chat: 'M4 5h16v11H10l-6 4z',
  external: 'M14 4h6v6M20 4l-9 9M18 14v6H4V6h6',
};

/** @param {{name: keyof typeof PATHS}} props */
export const Icon = ({ name }) => html`<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
