// An OAuth issuer on loopback. It registers any client, and its one user always consents.
import { createHash, generateKeyPairSync, randomUUID, sign } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { json, text } from 'node:stream/consumers';

/** @param {object} part */
const encode = (part) => Buffer.from(JSON.stringify(part)).toString('base64url');

/** A signing key, with its public half as a JWKS. */
export function newSigner() {
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  return {
    keys: { keys: [{ ...publicKey.export({ format: 'jwk' }), kid: 'only', alg: 'EdDSA' }] },
    /** @type {(claims: object, seconds: number) => string} */
    sign(claims, seconds) {
      const exp = Math.floor(Date.now() / 1000) + seconds;
      const signed = `${encode({ alg: 'EdDSA', kid: 'only' })}.${encode({ ...claims, exp })}`;
      return `${signed}.${sign(null, Buffer.from(signed), privateKey).toString('base64url')}`;
    },
  };
}

/**
 * A token has the audience and scopes that its client asked for, so a client that was told wrongly is refused.
 * @param {import('./program.mjs').Test} test
 */
export async function startIssuer(test) {
  const http = createServer().listen(0, '127.0.0.1');
  test.after(() => http.close().closeAllConnections());
  await once(http, 'listening');
  const issuer = `http://127.0.0.1:${/** @type {import('node:net').AddressInfo} */ (http.address()).port}`;
  const signer = newSigner();
  /** @type {Map<string | null, URLSearchParams>} */
  const grants = new Map();

  /** @param {URLSearchParams} form */
  function redeem(form) {
    const grant = grants.get(form.get('code'));
    const challenge = createHash('sha256').update(String(form.get('code_verifier'))).digest('base64url');
    if (grant?.get('code_challenge') !== challenge) return Response.json({ error: 'invalid_grant' }, { status: 400 });
    const claims = { iss: issuer, sub: 'ada', aud: grant.get('resource'), scope: grant.get('scope') };
    return Response.json({ access_token: signer.sign(claims, 3600), token_type: 'Bearer' });
  }

  /** @param {import('node:http').IncomingMessage} request */
  async function answer(request) {
    const { pathname, searchParams } = new URL(request.url ?? '', issuer);
    switch (pathname) {
      case '/.well-known/openid-configuration':
        return Response.json({
          issuer,
          jwks_uri: `${issuer}/keys`,
          registration_endpoint: `${issuer}/register`,
          authorization_endpoint: `${issuer}/authorize`,
          token_endpoint: `${issuer}/token`,
          response_types_supported: ['code'],
          code_challenge_methods_supported: ['S256'],
          subject_types_supported: ['public'],
          id_token_signing_alg_values_supported: ['EdDSA'],
        });
      case '/keys':
        return Response.json(signer.keys);
      case '/register':
        return Response.json({ ...Object(await json(request)), client_id: randomUUID() }, { status: 201 });
      case '/authorize': {
        const code = randomUUID();
        grants.set(code, searchParams);
        return Response.redirect(`${searchParams.get('redirect_uri')}?code=${code}`);
      }
      case '/token':
        return redeem(new URLSearchParams(await text(request)));
      default:
        return new Response(null, { status: 404 });
    }
  }

  http.on('request', async (request, response) => {
    const reply = await answer(request);
    response.writeHead(reply.status, Object.fromEntries(reply.headers)).end(await reply.text());
  });
  return issuer;
}
