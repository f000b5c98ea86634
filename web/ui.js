// Preact, with templates in place of JSX. A value in a template is always set as text or as a property.

import htm from '/web/vendor/htm.js';
import { h } from '/web/vendor/preact.js';

export { render } from '/web/vendor/preact.js';
export { useEffect, useLayoutEffect, useMemo, useRef, useState } from '/web/vendor/hooks.js';
export const html = htm.bind(h);
