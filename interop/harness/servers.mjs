// The real servers, and what to call on each to make something happen.
import { LISTENMUX } from './gateway.mjs';
import { inRepository, Program } from './program.mjs';

export const PYTHON = inRepository('interop/.venv/bin/python');

/** @param {string} path */
export const node = (path) => [process.execPath, inRepository(`interop/${path}`)];

const peerFeatures = {
  uri: 'file:///a',
  changeTools: { name: 'change_tools' },
  touch: { name: 'touch', arguments: { uri: 'file:///a' } },
  slow: { name: 'slow' },
  askName: { name: 'ask_name' },
};

/** `touch` updates `uri`, `slow` reports progress three times, and `askName` elicits a name and greets it. */
export const SERVERS = {
  typescript: { command: [...node('ts_server.mjs'), '0'], ...peerFeatures },
  python: { command: [PYTHON, inRepository('interop/py_server.py'), '0'], ...peerFeatures },
  rust: {
    command: [LISTENMUX, 'demo-server', '--bind', '127.0.0.1:0'],
    uri: 'file:///project/config.json',
    changeTools: { name: 'toggle_beta_tool' },
    touch: { name: 'touch_config' },
    slow: { name: 'slow_count' },
  },
};

/** Has the tools, prompts and resources that the conformance suite asks for. */
export const CONFORMANCE_SERVER = { command: [...node('conformance/server.mjs'), '0'] };

/**
 * @param {import('./program.mjs').Test} test
 * @param {{command: string[]}} server
 */
export async function startServer(test, { command }) {
  const program = new Program(test, command);
  const [, origin] = await program.line(/^listening on (\S+)/);
  return { program, url: `${origin}/mcp` };
}
