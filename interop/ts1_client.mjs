// Usage: node ts1_client.mjs URL|COMMAND...
// A client on the TypeScript SDK 1.x, which speaks only the legacy protocol.
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { capabilities, giveName, identity, obey, sessionCommands, transportTo, withProgress } from './ts_driver.mjs';

const client = new Client(identity, { capabilities });
client.setRequestHandler(ElicitRequestSchema, giveName);
const streamCommands = sessionCommands(client);

await client.connect(
  transportTo(
    process.argv.slice(2),
    (url, options) => new StreamableHTTPClientTransport(url, options),
    (server) => new StdioClientTransport(server),
  ),
);
await obey(client, { call: (params) => client.callTool(params, undefined, withProgress), ...streamCommands });
