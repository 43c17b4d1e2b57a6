// Usage: node everything.mjs PORT|stdio [sse]
// server-everything, a legacy server, kept to loopback. Over HTTP it prints `listening on http://ADDR`.
import { Server } from 'node:http';

const [, , port, transport = 'streamableHttp'] = process.argv;
// Its gzip tool would otherwise fetch any URL, and has a remote one as its default.
process.env.GZIP_ALLOWED_DOMAINS = 'localhost';

if (port !== 'stdio') {
  process.argv[2] = transport;
  // It logs every request, and tests take lines from standard output only on demand.
  console.log = console.error;
  // It has no setting for the interface, and does not say which port it got.
  const listen = Server.prototype.listen;
  Server.prototype.listen = function () {
    this.once('listening', () => {
      const address = /** @type {import('node:net').AddressInfo} */ (this.address());
      process.stdout.write(`listening on http://127.0.0.1:${address.port}\n`);
    });
    return listen.call(this, { port: Number(port), host: '127.0.0.1' });
  };
}

await import(import.meta.resolve('@modelcontextprotocol/server-everything/dist/index.js'));
