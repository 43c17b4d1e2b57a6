// Usage: node ts_client.mjs URL
// A 2026-07-28 client on the TypeScript SDK. It obeys one JSON command a line, as harness/client.mjs describes.
import { EventEmitter, on } from 'node:events';
import { createInterface } from 'node:readline';
import { Client, StreamableHTTPClientTransport, SUBSCRIPTION_ID_META_KEY } from '@modelcontextprotocol/client';

const client = new Client(
  { name: 'ts-client', version: '1.0.0' },
  // Without versionNegotiation this SDK speaks the legacy protocol.
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: { pin: '2026-07-28' } } },
);
client.setRequestHandler('elicitation/create', () => ({ action: 'accept', content: { name: 'Ada' } }));

const arrivals = new EventEmitter();
const progress = on(arrivals, 'progress');
/** @type {(typeof progress)[]} */
const streams = [];
/** @param {typeof progress} queue */
const take = async (queue) => (await queue.next()).value[0];

// The SDK routes notifications by method alone, so sort them into streams by their subscription id.
client.fallbackNotificationHandler = async (notification) => {
  arrivals.emit(String(notification.params?._meta?.[SUBSCRIPTION_ID_META_KEY]), notification);
};

/** @type {Record<string, (params: any) => Promise<unknown>>} */
const commands = {
  list: async () => (await client.listTools()).tools,
  call: (params) => client.callTool(params, { onprogress: (step) => arrivals.emit('progress', step.progress) }),
  read: (params) => client.readResource(params),
  progress: () => take(progress),
  async listen(filter) {
    const stream = streams.length;
    const id = `listen:${stream}`;
    streams.push(on(arrivals, id));
    const { honoredFilter, closed } = await client.listen(filter);
    closed.then((how) => arrivals.emit(id, { end: how === 'graceful' ? 'clean' : 'abrupt' }));
    return { stream, honoured: honoredFilter };
  },
  next: (stream) => take(streams[stream]),
};

const token = process.env.MCP_TOKEN;
const requestInit = token ? { headers: { authorization: `Bearer ${token}` } } : {};
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2]), { requestInit }));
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
