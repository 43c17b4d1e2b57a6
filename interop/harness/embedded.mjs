// The TypeScript client within the test's own process, for crowds and for logging in.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { identity } from '../ts_driver.mjs';

/**
 * A modern client. `updates` has the URI of each update that it has heard.
 * @param {import('./program.mjs').Test} test
 * @param {string} url
 * @param {import('@modelcontextprotocol/client').StreamableHTTPClientTransportOptions} [options]
 */
export async function connectEmbedded(test, url, options) {
  const client = new Client(identity, { versionNegotiation: { mode: { pin: '2026-07-28' } } });
  /** @type {string[]} */
  const updates = [];
  client.setNotificationHandler('notifications/resources/updated', ({ params }) => void updates.push(params.uri));
  test.after(() => client.close());
  await client.connect(new StreamableHTTPClientTransport(new URL(url), options));
  return { client, updates };
}
