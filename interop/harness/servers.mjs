// The real servers, and what to call on each to make something happen.
import { LISTENMUX } from './gateway.mjs';
import { inRepository, Program } from './program.mjs';

export const PYTHON = inRepository('interop/.venv/bin/python');

/** @param {string} path */
export const node = (path) => [process.execPath, inRepository(`interop/${path}`)];

/** @param {string[]} program one whose argument is a port, or `stdio` */
const startedBy = (program) => ({
  onPort: (/** @type {string} */ port) => [...program, port],
  onStdio: [...program, 'stdio'],
});

/** @typedef {{name: string, arguments?: object}} Call */

/**
 * @typedef {object} Features
 * @property {string} uri
 * @property {Call | Call[]} touch updates `uri`
 * @property {Call} slow reports progress three times
 * @property {Call} [changeTools]
 * @property {Call} [changeResources]
 * @property {Call} [askName] elicits a name and greets it
 */

const peerFeatures = {
  uri: 'file:///a',
  changeTools: { name: 'change_tools' },
  touch: { name: 'touch', arguments: { uri: 'file:///a' } },
  slow: { name: 'slow' },
  askName: { name: 'ask_name' },
};

/** The modern servers. */
export const SERVERS = {
  typescript: { ...startedBy(node('ts_server.mjs')), ...peerFeatures },
  python: { ...startedBy([PYTHON, inRepository('interop/py_server.py')]), ...peerFeatures },
  rust: {
    onPort: (/** @type {string} */ port) => [LISTENMUX, 'demo-server', '--bind', `127.0.0.1:${port}`],
    uri: 'file:///project/config.json',
    changeTools: { name: 'toggle_beta_tool' },
    touch: { name: 'touch_config' },
    slow: { name: 'slow_count' },
  },
};

const toggleUpdates = { name: 'toggle-subscriber-updates' };

/** The legacy server. */
export const EVERYTHING = {
  ...startedBy(node('everything.mjs')),
  uri: 'demo://resource/static/document/features.md',
  // The first update comes at once, and the second call stops those that would follow.
  touch: [toggleUpdates, toggleUpdates],
  changeResources: { name: 'gzip-file-as-resource', arguments: { name: 'a.gz', data: 'data:,a' } },
  slow: { name: 'trigger-long-running-operation', arguments: { duration: 0.75, steps: 3 } },
  sessionOpened: /Session initialized with ID/g,
};

/** Has the tools, prompts and resources that the conformance suite asks for, in both eras. */
export const CONFORMANCE_SERVER = { onPort: startedBy(node('conformance/server.mjs')).onPort };

/**
 * @param {import('./program.mjs').Test} test
 * @param {{onPort: (port: string) => string[]}} server
 * @param {string} [port] to take the place of one that was stopped
 */
export async function startServer(test, { onPort }, port = '0') {
  const program = new Program(test, onPort(port));
  const [, origin] = await program.line(/^listening on (\S+)/);
  return { program, url: `${origin}/mcp`, port: new URL(origin).port };
}
