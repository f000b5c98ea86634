// The console in headless Chromium. tests/console.rs starts the nodes, and runs this.

import { after, describe } from 'node:test';

import { directory } from './directory.js';
import { browser } from './harness.js';
import { monitor } from './monitor.js';
import { session } from './session.js';
import { tasks } from './tasks.js';

describe('the console', () => {
  after(() => browser.close());
  for (const suite of [monitor, directory, tasks, session]) describe(suite.name, suite);
});
