import js from '@eslint/js';
import globals from 'globals';

export default [
  js.configs.recommended,
  { ignores: ['web/**'], languageOptions: { globals: globals.nodeBuiltin } },
  // The browser tests hand functions to the page.
  { files: ['web/**/*.js', 'tests/browser/*.js'], languageOptions: { globals: globals.browser } },
];
