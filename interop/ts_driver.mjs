// What the TypeScript clients have in common: obeying one JSON command a line, as harness/client.mjs describes.
import { EventEmitter, on } from 'node:events';
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';

/** @typedef {Record<string, (params: any) => Promise<unknown>>} Commands */

export const identity = { name: 'ts-client', version: '1.0.0' };
export const capabilities = { elicitation: { form: {} } };
export const giveName = () => ({ action: /** @type {const} */ ('accept'), content: { name: 'Ada' } });

export class Queue {
  #arrivals = new EventEmitter();
  #items = on(this.#arrivals, 'item');
  /** @param {unknown} item */
  put = (item) => void this.#arrivals.emit('item', item);
  take = async () => (await this.#items.next()).value[0];
}

const progress = new Queue();
export const withProgress = { onprogress: (/** @type {{progress: number}} */ step) => progress.put(step.progress) };

/**
 * @template Http, Stdio
 * @param {string[]} target a URL, or a command
 * @param {(url: URL, options: {fetch: typeof fetch}) => Http} overHttp
 * @param {(server: {command: string, args: string[]}) => Stdio} overStdio
 */
export function transportTo([command, ...args], overHttp, overStdio) {
  if (args.length > 0) return overStdio({ command, args });
  return overHttp(new URL(command), { fetch: withCurrentToken });
}

/**
 * @param {string | URL | Request} url
 * @param {RequestInit} [request]
 */
function withCurrentToken(url, request) {
  const { MCP_TOKEN, MCP_TOKEN_FILE } = process.env;
  const token = MCP_TOKEN_FILE ? readFileSync(MCP_TOKEN_FILE, 'utf8') : MCP_TOKEN;
  const headers = new Headers(request?.headers);
  if (token) headers.set('authorization', `Bearer ${token}`);
  return fetch(url, { ...request, headers });
}

/**
 * `listen` and `next` for a legacy session. Its one stream also has the errors that belong to no request.
 * @param {{
 *   fallbackNotificationHandler?: (notification: any) => Promise<void>,
 *   onerror?: (error: Error) => void,
 *   subscribeResource(params: {uri: string}): Promise<unknown>,
 * }} client
 * @returns {Commands}
 */
export function sessionCommands(client) {
  const heard = new Queue();
  client.fallbackNotificationHandler = async (notification) => heard.put(notification);
  client.onerror = (error) => heard.put({ fault: error.message });
  return {
    async listen({ resourceSubscriptions = [] }) {
      for (const uri of resourceSubscriptions) await client.subscribeResource({ uri });
      return { stream: 0 };
    },
    next: heard.take,
  };
}

/**
 * @param {{
 *   listTools(): Promise<{tools: unknown}>,
 *   readResource(params: any): Promise<unknown>,
 *   close(): Promise<void>,
 * }} client a connected one
 * @param {Commands} particular the commands that differ between SDKs and eras
 */
export async function obey(client, particular) {
  /** @type {Commands} */
  const commands = {
    list: async () => (await client.listTools()).tools,
    read: (params) => client.readResource(params),
    progress: progress.take,
    ...particular,
  };
  console.log('connected');
  for await (const line of createInterface({ input: process.stdin })) {
    const { command, params } = JSON.parse(line);
    const answer = await commands[command](params).then(
      (result) => ({ result }),
      (error) => ({ error: String(error) }),
    );
    console.log(JSON.stringify(answer));
  }
  await client.close();
}
