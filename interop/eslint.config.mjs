import js from '@eslint/js';
import globals from 'globals';

export default [
  { ignores: ['.node', '.tools', '**/.venv'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
];
