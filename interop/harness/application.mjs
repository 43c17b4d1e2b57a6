// What an application gives the TypeScript SDK for logging in: somewhere to keep things, and a browser.
import assert from 'node:assert/strict';
import { auth, UnauthorizedError } from '@modelcontextprotocol/client';
import { connectEmbedded } from './embedded.mjs';

const REDIRECT_URL = 'http://127.0.0.1/callback'; // never visited

/**
 * Follows redirects with their cookies, and returns the parameters that the application gets back.
 * @param {URL} url
 */
async function browse(url) {
  /** @type {Map<string, string>} */
  const cookies = new Map();
  while (!url.href.startsWith(REDIRECT_URL)) {
    const response = await fetch(url, { redirect: 'manual', headers: { cookie: [...cookies.values()].join('; ') } });
    for (const line of response.headers.getSetCookie()) cookies.set(line.split('=')[0], line.split(';')[0]);
    url = new URL(response.headers.get('location') ?? assert.fail(await response.text()), url);
  }
  return url.searchParams;
}

/**
 * Gets from a bare 401 to a token, and returns the provider that has it.
 * @param {import('./program.mjs').Test} test
 * @param {string} url
 */
export async function logIn(test, url) {
  /** @type {Record<string, any>} */
  const kept = {};
  /** @type {any} */
  const authProvider = {
    redirectUrl: REDIRECT_URL,
    clientMetadata: { redirect_uris: [REDIRECT_URL], token_endpoint_auth_method: 'none' },
    redirectToAuthorization: async (/** @type {URL} */ to) => void (kept.answer = await browse(to)),
  };
  for (const name of ['clientInformation', 'tokens', 'codeVerifier', 'discoveryState']) {
    authProvider[name] = () => kept[name];
    authProvider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (/** @type {unknown} */ value) => {
      kept[name] = value;
    };
  }
  await assert.rejects(connectEmbedded(test, url, { authProvider }), UnauthorizedError);
  const [authorizationCode, iss] = ['code', 'iss'].map((name) => kept.answer.get(name) ?? undefined);
  assert(authorizationCode, String(kept.answer));
  assert.equal(await auth(authProvider, { serverUrl: url, authorizationCode, iss }), 'AUTHORIZED');
  return authProvider;
}
