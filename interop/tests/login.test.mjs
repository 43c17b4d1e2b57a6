// A client that knows only the gateway's URL finds the issuer, logs in and listens.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { logIn } from '../harness/application.mjs';
import { connectEmbedded } from '../harness/embedded.mjs';
import { freeAddress, startGateway } from '../harness/gateway.mjs';
import { startIssuer } from '../harness/issuer.mjs';
import { eventually } from '../harness/program.mjs';
import { SERVERS, startServer } from '../harness/servers.mjs';

for (const path of ['/mcp', '/mcp/docs']) {
  test(`the TypeScript client gets from a 401 at ${path} to a listen`, async (t) => {
    const [issuer, upstream] = await Promise.all([startIssuer(t), startServer(t, SERVERS.typescript)]);
    const bind = await freeAddress();
    const url = `http://${bind}${path}`;
    await startGateway(t, {
      bind,
      auth: { jwt: { issuer, audience: url, scopes: ['docs:read'] } },
      servers: {
        docs: { url: upstream.url, access: [{ scopes: ['docs:read'], tools: ['touch'], resources: ['file:///a'] }] },
      },
    });

    const authProvider = await logIn(t, url);
    const { client, updates } = await connectEmbedded(t, url, { authProvider });
    const { honoredFilter } = await client.listen({ resourceSubscriptions: ['file:///a', 'file:///b'] });
    assert.deepEqual(honoredFilter, { resourceSubscriptions: ['file:///a'] });
    for (const uri of ['file:///b', 'file:///a']) await client.callTool({ name: 'touch', arguments: { uri } });
    await eventually(() => assert.deepEqual(updates, ['file:///a']));
  });
}
