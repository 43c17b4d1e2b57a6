// Plays a script of actions as a client, and writes down all that the client sees.
import { Client, SSEClientTransport, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { eventually } from './program.mjs';

/**
 * @typedef {object} Action
 * @property {string} method
 * @property {any} [params]
 * @property {string} [announces] the change notification that it causes
 *
 * @typedef {{url: string, transport?: string, token?: string} | {command: string, args: string[], env?: Record<string, string>}} Entry
 * @typedef {{progress: unknown[], asked: unknown[], logs: unknown[], changes: Set<string>}} Seen
 */

const ANSWERS = {
  'elicitation/create': { action: 'accept', content: { name: 'Ada' } },
  'sampling/createMessage': { role: 'assistant', content: { type: 'text', text: 'word' }, model: 'scripted' },
};

/** @param {Entry} entry */
function transportFor(entry) {
  if ('command' in entry) return new StdioClientTransport({ ...entry, stderr: 'ignore' });
  const Transport = entry.transport === 'sse' ? SSEClientTransport : StreamableHTTPClientTransport;
  return new Transport(new URL(entry.url), {
    requestInit: entry.token ? { headers: { authorization: `Bearer ${entry.token}` } } : {},
  });
}

/** @returns {Seen} */
const nothingSeen = () => ({ progress: [], asked: [], logs: [], changes: new Set() });

/**
 * @param {Entry} entry a server, as in a config
 * @param {'modern' | 'legacy'} era
 * @param {Action[]} script
 * @returns {Promise<object[]>} what each action brought
 */
export async function play(entry, era, script) {
  const negotiation = era === 'modern' ? { versionNegotiation: { mode: { pin: '2026-07-28' } } } : {};
  const capabilities = { elicitation: { form: {} }, sampling: {} };
  const client = new Client({ name: 'transcript', version: '1.0.0' }, { capabilities, ...negotiation });
  let seen = nothingSeen();
  for (const [method, answer] of Object.entries(ANSWERS)) {
    client.setRequestHandler(/** @type {any} */ (method), (/** @type {any} */ { params }) => {
      seen.asked.push({ method, params });
      return /** @type {any} */ (answer);
    });
  }
  client.fallbackNotificationHandler = async ({ method, params }) => {
    if (method === 'notifications/message') seen.logs.push(params);
    else seen.changes.add(method);
  };

  await client.connect(transportFor(entry));
  try {
    if (era === 'legacy' && client.getServerCapabilities()?.logging) await client.setLoggingLevel('debug');
    await watch(client, era, script);
    const transcript = [];
    for (const action of script) {
      seen = nothingSeen();
      const outcome = await perform(client, era, action, (step) => seen.progress.push(step));
      await eventually(() => {
        if (action.announces && !seen.changes.has(action.announces)) throw new Error(`no ${action.announces}`);
      });
      transcript.push({ ...outcome, progress: seen.progress, asked: seen.asked, logs: seen.logs });
    }
    return transcript;
  } finally {
    await client.close();
  }
}

/**
 * Asks for the changes that the script causes, as the era does it.
 * @param {Client} client
 * @param {string} era
 * @param {Action[]} script
 */
async function watch(client, era, script) {
  const resourceSubscriptions = script.flatMap((action) => (action.method === 'watch' ? [action.params.uri] : []));
  if (era === 'legacy') {
    for (const uri of resourceSubscriptions) await client.subscribeResource({ uri });
  } else if (script.some((action) => action.announces)) {
    await client.listen({ toolsListChanged: true, resourcesListChanged: true, resourceSubscriptions });
  }
}

/**
 * @param {Client} client
 * @param {string} era
 * @param {Action} action
 * @param {(step: unknown) => void} onprogress
 */
async function perform(client, era, { method, params = {} }, onprogress) {
  if (method === 'watch') return {};
  const _meta = era === 'modern' ? { 'io.modelcontextprotocol/logLevel': 'debug' } : {};
  try {
    const request = /** @type {any} */ ({ method, params: { ...params, _meta } });
    return { result: await client.request(request, { onprogress }) };
  } catch (error) {
    const { code, message } = /** @type {any} */ (error);
    return { error: { code, message } };
  }
}
