// Usage: node ts_client.mjs modern|legacy URL|COMMAND...
// A client on the TypeScript SDK 2.x.
import { Client, StreamableHTTPClientTransport, SUBSCRIPTION_ID_META_KEY } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import {
  capabilities,
  giveName,
  identity,
  obey,
  Queue,
  sessionCommands,
  transportTo,
  withProgress,
} from './ts_driver.mjs';

/**
 * @param {Client} client
 * @returns {import('./ts_driver.mjs').Commands}
 */
function listenCommands(client) {
  /** @type {Map<unknown, Queue>} */
  const streams = new Map();
  // The SDK routes notifications by method alone, so sort them into streams by their subscription id.
  client.fallbackNotificationHandler = async (notification) =>
    streams.get(notification.params?._meta?.[SUBSCRIPTION_ID_META_KEY])?.put(notification);
  return {
    async listen(filter) {
      const [stream, heard] = [`listen:${streams.size}`, new Queue()];
      streams.set(stream, heard);
      const { honoredFilter, closed } = await client.listen(filter);
      closed.then((how) => heard.put({ end: how === 'graceful' ? 'clean' : 'abrupt' }));
      return { stream, honoured: honoredFilter };
    },
    next: async (stream) => streams.get(stream)?.take(),
  };
}

const [era, ...target] = process.argv.slice(2);
// Without versionNegotiation this SDK speaks the legacy protocol.
const negotiation = era === 'legacy' ? {} : { versionNegotiation: { mode: { pin: '2026-07-28' } } };
const client = new Client(identity, { capabilities, ...negotiation });
client.setRequestHandler('elicitation/create', giveName);
const streamCommands = era === 'legacy' ? sessionCommands(client) : listenCommands(client);

const transport = transportTo(
  target,
  (url, options) => new StreamableHTTPClientTransport(url, options),
  (server) => new StdioClientTransport(server),
);
await client.connect(transport);
await obey(client, { call: (params) => client.callTool(params, withProgress), ...streamCommands });
