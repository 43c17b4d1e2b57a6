// A client that knows only the gateway's URL finds the issuer, logs in and listens.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { auth, UnauthorizedError } from '@modelcontextprotocol/client';
import { connectEmbedded } from '../harness/embedded.mjs';
import { freeAddress, startGateway } from '../harness/gateway.mjs';
import { startIssuer } from '../harness/issuer.mjs';
import { eventually } from '../harness/program.mjs';
import { SERVERS, startServer } from '../harness/servers.mjs';

/** What an application gives the SDK: somewhere to keep things, and a browser. */
function application() {
  const redirectUrl = 'http://127.0.0.1/callback'; // never visited
  const kept = {};
  const authProvider = {
    redirectUrl,
    clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: 'none' },
    async redirectToAuthorization(url) {
      const { headers } = await fetch(url, { redirect: 'manual' });
      kept.code = new URL(headers.get('location')).searchParams.get('code');
    },
  };
  for (const name of ['clientInformation', 'tokens', 'codeVerifier', 'discoveryState']) {
    authProvider[name] = () => kept[name];
    authProvider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => void (kept[name] = value);
  }
  return { authProvider, kept };
}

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

    const { authProvider, kept } = application();
    await assert.rejects(connectEmbedded(t, url, { authProvider }), UnauthorizedError);
    assert.equal(await auth(authProvider, { serverUrl: url, authorizationCode: kept.code }), 'AUTHORIZED');

    const { client, updates } = await connectEmbedded(t, url, { authProvider });
    const { honoredFilter } = await client.listen({ resourceSubscriptions: ['file:///a', 'file:///b'] });
    assert.deepEqual(honoredFilter, { resourceSubscriptions: ['file:///a'] });
    for (const uri of ['file:///b', 'file:///a']) await client.callTool({ name: 'touch', arguments: { uri } });
    await eventually(() => assert.deepEqual(updates, ['file:///a']));
  });
}
