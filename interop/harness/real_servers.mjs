// Servers that people run, each with a script of actions that shows what it does.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { inRepository, Program } from './program.mjs';
import { EVERYTHING, node, PYTHON, startServer } from './servers.mjs';

/**
 * @typedef {import('./transcript.mjs').Action} Action
 * @typedef {import('./transcript.mjs').Entry} Entry
 *
 * @typedef {object} RealServer
 * @property {(test: import('./program.mjs').Test, folder: string) => Promise<Entry>} start in a folder of its own
 * @property {(folder: string) => Action[]} script
 * @property {boolean} [isModern]
 */

const PYTHON_1 = inRepository('interop/legacy/.venv/bin/python');
const PYTHON_1_SERVER = [PYTHON_1, inRepository('interop/legacy/py1_server.py')];

/** @param {string[]} program */
const child = ([command, ...args], env = {}) => ({ command, args, env });

/** @param {string} name */
const reference = (name) => node(`node_modules/@modelcontextprotocol/server-${name}/dist/index.js`);

/** @param {string[]} program one whose last argument is a port */
const overHttp = (program) => async (/** @type {import('./program.mjs').Test} */ test) => {
  const { url } = await startServer(test, { onPort: (port) => [...program, port] });
  return { url };
};

/** @param {string} name */
const call = (name, args = {}, more = {}) => ({ method: 'tools/call', params: { name, arguments: args }, ...more });

/** @param {string} uri */
const read = (uri) => ({ method: 'resources/read', params: { uri } });

const listTools = { method: 'tools/list' };
const allLists = ['tools', 'prompts', 'resources', 'resources/templates'].map((kind) => ({ method: `${kind}/list` }));

const everythingScript = () => [
  { method: 'watch', params: { uri: EVERYTHING.uri } },
  call('echo', { message: 'Grüße, 世界' }),
  ...allLists,
  call('get-sum', { a: 'one' }),
  call('no-such-tool'),
  call('get-tiny-image'),
  call('get-structured-content', { location: 'Chicago' }),
  call('get-annotated-message', { messageType: 'error' }),
  call('trigger-long-running-operation', { duration: 0.3, steps: 3 }),
  call('trigger-elicitation-request'),
  call('trigger-sampling-request', { prompt: 'a word' }),
  { method: 'prompts/get', params: { name: 'args-prompt', arguments: { city: 'Oslo' } } },
  { method: 'prompts/get', params: { name: 'args-prompt' } },
  {
    method: 'completion/complete',
    params: { ref: { type: 'ref/prompt', name: 'completable-prompt' }, argument: { name: 'department', value: 'E' } },
  },
  read(EVERYTHING.uri),
  read('demo://resource/missing'),
  { method: 'tools/call', params: EVERYTHING.changeResources, announces: 'notifications/resources/list_changed' },
  { method: 'resources/list' },
  call('toggle-subscriber-updates', {}, { announces: 'notifications/resources/updated' }),
  call('toggle-subscriber-updates'),
];

const pythonScript = () => [
  ...allLists,
  call('add', { a: 1, b: 2 }),
  call('add', { a: 'one', b: 2 }),
  call('fail'),
  call('work'),
  { method: 'prompts/get', params: { name: 'greet', arguments: { name: 'Ada' } } },
  read('note:///tea'),
];

const python1Script = () => [
  ...pythonScript(),
  call('ask_name'),
  call('ask_model'),
  call('grow', {}, { announces: 'notifications/tools/list_changed' }),
  listTools,
  call('newcomer'),
];

/** @type {Record<string, RealServer>} */
export const REAL_SERVERS = {
  'server-everything on stdio': { start: async () => child(EVERYTHING.onStdio), script: everythingScript },
  'server-everything on HTTP': { start: overHttp(node('everything.mjs')), script: everythingScript },
  'server-everything on SSE': {
    async start(test) {
      const { url } = await startServer(test, { onPort: (port) => [...EVERYTHING.onPort(port), 'sse'] });
      return { url: new URL('/sse', url).href, transport: 'sse' };
    },
    script: everythingScript,
  },
  'server-filesystem': {
    start: async (_, folder) => child([...reference('filesystem'), folder]),
    script: (folder) => [
      listTools,
      call('write_file', { path: join(folder, 'a.txt'), content: 'one\r\ntwo\u2028three' }),
      call('read_text_file', { path: join(folder, 'a.txt') }),
      call('read_text_file', { path: join(folder, 'missing.txt') }),
      call('list_directory', { path: folder }),
    ],
  },
  'server-memory': {
    start: async (_, folder) => child(reference('memory'), { MEMORY_FILE_PATH: join(folder, 'memory.jsonl') }),
    script: () => [
      listTools,
      call('create_entities', { entities: [{ name: 'Ada', entityType: 'person', observations: ['counts'] }] }),
      call('add_observations', { observations: [{ entityName: 'Nobody', contents: ['x'] }] }),
      call('read_graph'),
    ],
  },
  'mcp-server-git': {
    async start(test, folder) {
      await new Program(test, ['git', 'init', '--initial-branch', 'main', folder]).succeed();
      await writeFile(join(folder, 'a.txt'), 'one\n');
      return child([PYTHON, '-m', 'mcp_server_git', '--repository', folder]);
    },
    script: (folder) => [
      listTools,
      call('git_add', { repo_path: folder, files: ['a.txt'] }),
      call('git_status', { repo_path: folder }),
      call('git_show', { repo_path: folder, revision: 'missing' }),
    ],
  },
  FastMCP: { start: overHttp([PYTHON, inRepository('interop/fastmcp_server.py')]), script: pythonScript, isModern: true },
  'Python 1.x on stdio': { start: async () => child([...PYTHON_1_SERVER, 'stdio']), script: python1Script },
  'Python 1.x on HTTP': { start: overHttp(PYTHON_1_SERVER), script: python1Script },
};
