// A real OAuth provider, oidc-provider, at which ada is always logged in and consents to everything.
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import Provider, { errors } from 'oidc-provider';

export const GATEWAY_CLIENT = { client_id: 'gateway', client_secret: 'a secret: with +odd& signs' };
/** The resource whose tokens last for `SHORT_SECONDS`. */
export const BACKEND = 'https://backend.example/mcp';
export const SHORT_SECONDS = 5;
const EXCHANGE = 'urn:ietf:params:oauth:grant-type:token-exchange';
const SCOPE = 'mcp';

/**
 * @param {'jwt' | 'opaque'} format of the tokens for any resource but `BACKEND`, whose are opaque
 * @returns {import('oidc-provider').Configuration}
 */
function configuration(format) {
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const grant_types = ['client_credentials', EXCHANGE];
  const lifetime = (/** @type {unknown} */ _, /** @type {any} */ token) => token.resourceServer?.accessTokenTTL ?? 600;
  return {
    jwks: { keys: [privateKey.export({ format: 'jwk' })] },
    cookies: { keys: ['a key for cookies'] },
    clients: [{ ...GATEWAY_CLIENT, grant_types, redirect_uris: [], response_types: [] }],
    scopes: ['openid', 'offline_access', SCOPE],
    findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
    ttl: { AccessToken: lifetime, ClientCredentials: lifetime, Grant: 600, Interaction: 600, Session: 600 },
    features: {
      devInteractions: { enabled: false },
      registration: { enabled: true },
      clientCredentials: { enabled: true },
      introspection: { enabled: true, allowedPolicy: () => true },
      resourceIndicators: {
        getResourceServerInfo: (_, audience) =>
          audience === BACKEND
            ? { audience, scope: SCOPE, accessTokenFormat: 'opaque', accessTokenTTL: SHORT_SECONDS }
            : { audience, scope: SCOPE, accessTokenFormat: format, accessTokenTTL: 600 },
      },
    },
  };
}

/**
 * The provider has no token exchange of its own. This one takes its opaque tokens.
 * @param {Provider} provider
 * @param {any} context
 */
async function exchange(provider, context) {
  const { client, params } = context.oidc;
  const subject = await provider.AccessToken.find(params.subject_token);
  if (!subject || !params.subject_token_type.endsWith(':access_token')) throw new errors.InvalidGrant();
  const resource = { audience: params.resource, scope: SCOPE, accessTokenTTL: SHORT_SECONDS };
  const resourceServer = new provider.ResourceServer(params.resource, resource);
  const { accountId, grantId } = subject;
  const token = new provider.AccessToken({ client, accountId, grantId, gty: EXCHANGE, scope: SCOPE, resourceServer });
  context.body = { access_token: await token.save(), token_type: 'Bearer', expires_in: token.expiration };
}

/**
 * @param {Provider} provider
 * @param {import('node:http').IncomingMessage} request
 * @param {import('node:http').ServerResponse} response
 */
async function consent(provider, request, response) {
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: 'ada', clientId: String(params.client_id) });
  grant.addOIDCScope(String(params.scope));
  grant.addResourceScope(String(params.resource), SCOPE);
  const result = { login: { accountId: 'ada' }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

/**
 * @param {import('./program.mjs').Test} test
 * @param {'jwt' | 'opaque'} format
 */
export async function startProvider(test, format) {
  const http = createServer();
  await once(http.listen(0, '127.0.0.1'), 'listening');
  test.after(() => http.close().closeAllConnections());
  const issuer = `http://127.0.0.1:${/** @type {import('node:net').AddressInfo} */ (http.address()).port}`;
  const provider = new Provider(issuer, configuration(format));
  const fields = ['subject_token', 'subject_token_type', 'resource'];
  provider.registerGrantType(EXCHANGE, (context) => exchange(provider, context), fields);
  const answer = provider.callback();
  http.on('request', (request, response) =>
    request.url?.startsWith('/interaction/') ? consent(provider, request, response) : answer(request, response),
  );

  /** @param {string} token one for `BACKEND` */
  async function holderOf(token) {
    const ofUser = await provider.AccessToken.find(token);
    const found = ofUser ?? (await provider.ClientCredentials.find(token));
    const expiresAtMs = (found?.exp ?? 0) * 1000;
    const isValid = found?.aud === BACKEND && Date.now() < expiresAtMs;
    return isValid ? { name: String(ofUser?.accountId ?? found.clientId), expiresAtMs } : undefined;
  }
  return { issuer, holderOf };
}
