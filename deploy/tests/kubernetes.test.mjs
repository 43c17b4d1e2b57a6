import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { readFile, stat } from 'node:fs/promises';
import { test } from 'node:test';
import { startGateway } from '../../interop/harness/gateway.mjs';
import { inRepository, temporaryFolder } from '../../interop/harness/program.mjs';
import { SERVERS, startServer } from '../../interop/harness/servers.mjs';
import { NAMESPACE, parse, startApiServer, startCluster } from './cluster.mjs';
import { buildImage, Pod, POD_ADDRESS, SERVER_ADDRESS } from './pod.mjs';
import { call, callTool, eventually, listen, run, TOOLS, TOOLS_CHANGED } from './support.mjs';

const CHART = 'deploy/helm/listenmux';
const EVERY_OPTION = '--values=deploy/tests/every-option.yaml';
const AUTH = '--set=config.auth.api_keys[0].name=ci,config.auth.api_keys[0].key=ci-key';
const VOLUME = '--set=persistence.enabled=true,replicas=1';

const helm = (...args) => run(['helm', 'template', 'listenmux', CHART, `--namespace=${NAMESPACE}`, ...args]);
const sidecars = () => run(['kustomize', 'build', 'deploy/sidecar']);
const ofKind = (objects, wanted) => objects.filter(({ kind }) => kind === wanted);
const podTemplate = async (...args) => ofKind(parse(await helm(...args)), 'Deployment')[0].spec.template;
const secret = (name, stringData) => ({ kind: 'Secret', metadata: { name }, stringData });

/** Answers as mcp-server. The example server takes only a loopback Host, so it has a gateway of its own in front. */
async function remoteServer(t, port) {
  const servers = { demo: { url: (await startServer(t, SERVERS.rust)).url } };
  return startGateway(t, { bind: `${SERVER_ADDRESS}:${port}`, allowed_hosts: ['mcp-server'], servers });
}

async function assertNotifies(t, url, options) {
  const stream = await listen(t, url, TOOLS, options);
  await callTool(url, 'toggle_beta_tool', options);
  assert.equal(await stream.next(), TOOLS_CHANGED);
  return stream;
}

/** Skips repeated notifications, which are allowed. */
async function ending(stream) {
  const next = await stream.next();
  return next === TOOLS_CHANGED ? ending(stream) : next;
}

test('a real API server', async (t) => {
  const dryRun = await startCluster(t, '127.0.0.1');
  await t.test('accepts the chart with its default values', async () => dryRun(await helm()));
  await t.test('accepts the chart with every option', async () => dryRun(await helm(EVERY_OPTION)));
  await t.test('accepts the chart with discovery and included files', async () =>
    dryRun(await helm('--set=discovery.enabled=true,includedConfigMaps={team-a}')),
  );
  await t.test('accepts the chart with a generated secret and a volume', async () =>
    dryRun(await helm(AUTH, VOLUME, '--set=persistence.storageClassName=fast')),
  );
  await t.test('accepts both sidecars', async () => dryRun(await sidecars()));
  await t.test('would refuse an unhardened pod, a misspelt field and a bad route', async () => {
    await assert.rejects(dryRun(await helm('--set=podSecurityContext.runAsNonRoot=false')), /PodSecurity/);
    await assert.rejects(dryRun(await helm('--set=resources.limit.cpu=1')), /unknown field/);
    await assert.rejects(dryRun(await helm(EVERY_OPTION, '--set=route.parentRefs[0].port=http')), /port/);
  });
});

test('the packaged chart carries the dashboard and the alerts', async (t) => {
  const folder = await temporaryFolder(t);
  await run(['helm', 'lint', '--strict', CHART, EVERY_OPTION]);
  const [archive] = (await run(['helm', 'package', CHART, `--destination=${folder}`])).match(/\S+\.tgz/);
  const objects = parse(await run(['helm', 'template', archive, EVERY_OPTION]));
  const shipped = (name) => readFile(inRepository(`deploy/${name}`), 'utf8');
  assert.deepEqual([ofKind(objects, 'PrometheusRule')[0].spec], parse(await shipped('alerts.yaml')));
  assert.equal(ofKind(objects, 'ConfigMap').at(-1).data['listenmux.json'], await shipped('dashboard.json'));
});

test('the chart refuses values that it would not honour', async () => {
  await assert.rejects(helm('--set=replicaCount=3'), /replicaCount/);
  await assert.rejects(helm('--set=config.drain.window=10'), /window/);
  await assert.rejects(helm('--set=config.bind=0.0.0.0:80'), /ports\.mcp/);
  await assert.rejects(helm('--set=shared_state.url=redis://:hunter2@valkey'), /shared_state/);
  await assert.rejects(helm('--set=route.enabled=true'), /parentRefs/);
  await assert.rejects(helm('--set=persistence.enabled=true'), /one replica/);
  await assert.rejects(helm(VOLUME, '--set=autoscaling.enabled=true'), /one replica/);
  await assert.rejects(helm(VOLUME, '--set=shared_state.url=redis://valkey'), /no effect/);
});

test('with login the chart needs a state, and it routes the paths of each feature that is on', async () => {
  const login = '--set=config.auth.login.issuer=https://login.example.com';
  await assert.rejects(helm(login), /keeps logins in the state/);
  const paths = async (...args) => {
    const [route] = ofKind(parse(await helm('--set=route.enabled=true,route.parentRefs[0].name=edge', ...args)), 'HTTPRoute');
    return route.spec.rules[0].matches.map(({ path }) => path.value);
  };
  const expected = [...(await paths(AUTH)), '/.well-known/oauth-authorization-server', '/oauth'];
  for (const state of [VOLUME, '--set=shared_state.url=redis://valkey']) assert.deepEqual(await paths(login, state), expected);
  assert.deepEqual(await paths('--set=config.portal=true'), [...(await paths()), '/portal', '/v0.1']);
  assert.deepEqual(await paths('--set=config.public_url=https://mcp.example.com'), [...(await paths()), '/events']);
});

test('the chart generates a secret only where the gateway needs one and has none', async () => {
  const secrets = async (...args) => ofKind(parse(await helm(...args)), 'Secret').length;
  assert.equal(await secrets(AUTH), 1);
  assert.equal(await secrets(AUTH, '--set=secret=null'), 1);
  assert.equal(await secrets(), 0);
  for (const value of ['secret.secretName=mine', 'secret.generate=false', 'config.secret=a-secret-of-some-length'])
    assert.equal(await secrets(AUTH, `--set=${value}`), 0, value);
});

test('the generated secret stays the same', async (t) => {
  const cluster = await startApiServer(t, '127.0.0.11');
  const release = (verb, ...args) => cluster.helm([verb, 'listenmux', CHART, AUTH, ...args]);
  const value = async () => atob(await cluster.kubectl(['get', 'secret/listenmux-key', '--output=jsonpath={.data.secret}']));
  await release('install');
  const first = await value();
  assert.match(first, /^\w{48}$/);

  await t.test('through an upgrade', async () => {
    await release('upgrade', '--set=replicas=3');
    assert.equal(await value(), first);
  });
  await t.test('through a new installation', async () => {
    await cluster.helm(['uninstall', 'listenmux']);
    await release('install');
    assert.equal(await value(), first);
  });
  await t.test('when manifests that were rendered without the cluster are applied', async () => {
    const manifests = await run(['helm', 'template', 'listenmux', CHART, '--namespace=default', AUTH]);
    await assert.rejects(cluster.kubectl(['apply', '--filename=-'], manifests), /listenmux-key.*immutable/);
    assert.equal(await value(), first);
  });
});

test("a volume keeps a new pod on the old one's node, beside the user's own settings", async () => {
  const required = 'requiredDuringSchedulingIgnoredDuringExecution';
  const own = `--set=affinity.podAffinity.${required}[0].topologyKey=zone,podSecurityContext.fsGroup=7`;
  const objects = parse(await helm(VOLUME, own, '--set=persistence.existingClaim=mine'));
  const { affinity, securityContext, volumes } = ofKind(objects, 'Deployment')[0].spec.template.spec;
  const keys = affinity.podAffinity[required].map(({ topologyKey }) => topologyKey);
  assert.deepEqual(keys, ['zone', 'kubernetes.io/hostname']);
  assert.equal(securityContext.fsGroup, 7);
  assert.equal(volumes.find(({ name }) => name === 'state').persistentVolumeClaim.claimName, 'mine');
  assert.deepEqual(ofKind(objects, 'PersistentVolumeClaim'), []);
});

test('the grace period follows from the drain settings', async () => {
  assert.equal((await podTemplate()).spec.terminationGracePeriodSeconds, 5 + 20 + 15 + 5);
  assert.equal((await podTemplate(EVERY_OPTION)).spec.terminationGracePeriodSeconds, 1 + 70 + 15 + 5);
});

test('only a setting that needs a restart replaces the pods', async () => {
  const usual = await podTemplate();
  assert.deepEqual(await podTemplate('--set=config.servers.a.url=http://a/mcp,config.log.access=true'), usual);
  assert.deepEqual(await podTemplate('--set=resume=true'), usual);
  assert.notDeepEqual(await podTemplate('--set=shared_state.url=redis://valkey'), usual);
  assert.notDeepEqual(await podTemplate('--set=config.workers=4'), usual);
  assert.notDeepEqual(await podTemplate('--set=config.state_dir=/data'), usual);
  assert.notDeepEqual(await podTemplate('--set=config.log.level=debug'), usual);
  assert.notDeepEqual(await podTemplate('--set=config.limits.max_cache_size=1MiB'), usual);
});

test('the image', async (t) => {
  const image = await buildImage(t);

  await t.test("runs, at the version that the manifests name, as a user who can write only its state", async () => {
    const [, version] = (await image.run('listenmux', '--version')).split(' ');
    for (const manifests of [await helm(), await sidecars()]) assert.ok(manifests.includes(`listenmux:${version}`));
    assert.equal(image.config.User, '65532:65532');
    const writable = ['(', '-perm', '/022', '-or', '-not', '-user', 'root', ')', '-printf', '%P %U %m\n'];
    assert.equal(await run(['find', image.root, ...writable]), 'var/lib/listenmux 65532 700\n');
    assert.match(await readFile(`${image.root}/etc/ssl/certs/ca-certificates.crt`, 'utf8'), /BEGIN CERTIFICATE/);
  });

  await t.test("serves the chart's default config, reloads a new one, and drains", async (t) => {
    await remoteServer(t, 3000);
    const pod = new Pod(t, image, parse(await helm()), 'listenmux');
    await pod.start();
    const stream = await assertNotifies(t, `http://${POD_ADDRESS}:8080/mcp`);

    const servers = ['upstream', 'added'].map((name) => `config.servers.${name}.url=http://mcp-server:3000/mcp`);
    await pod.update(parse(await helm(`--set=${servers},config.default=upstream`)));
    await eventually(async () => {
      assert.equal((await call(`http://${POD_ADDRESS}:8080/mcp/added`, 'tools/list')).status, 200);
    });
    assert.deepEqual(await pod.stop(), { listenmux: 0 });
    assert.equal(await ending(stream), 'draining');
  });

  await t.test('serves TLS and checks keys from mounted Secrets, and takes up a changed one', async (t) => {
    await remoteServer(t, 3000);
    const request = ['openssl', 'req', '-x509', '-newkey=rsa:2048', '-noenc', '-keyout=-', '-subj=/CN=listenmux'];
    const pem = await run([...request, `-addext=subjectAltName=IP:${POD_ADDRESS}`]);
    const [key, ca] = pem.split(/(?=-----BEGIN CERTIFICATE)/);
    const objects = async (token) => [
      ...parse(await helm(EVERY_OPTION)),
      secret('docs', { token: 'for-the-server' }),
      secret('certificate', { 'tls.crt': ca, 'tls.key': key }),
      secret('api-keys', { ci: token }),
      secret('seal', { old: 'a-secret-that-is-on-its-way-out', new: 'a-secret-that-replaces-it' }),
      secret('valkey', { password: 'for-a-server-that-is-down' }),
    ];
    const [url, token] = [`https://${POD_ADDRESS}:8443/mcp/docs`, randomUUID()];
    const pod = new Pod(t, image, await objects(token), 'listenmux');
    await pod.start();
    assert.equal((await call(url, 'tools/list', {}, { ca })).status, 401);
    const stream = await assertNotifies(t, url, { ca, token });
    await pod.update(await objects(randomUUID()));
    assert.equal(await ending(stream), 'revoked');
  });

  await t.test("seals with the chart's secret, and writes nothing", async (t) => {
    const pod = new Pod(t, image, parse(await helm(AUTH)), 'listenmux');
    await pod.start();
    assert.doesNotMatch(pod.programs.listenmux.output, /generated key/);
    await assert.rejects(stat(pod.path('listenmux', 'var/lib/listenmux/state.sqlite')), /ENOENT/);
  });

  await t.test('keeps a generated key in its own folder', async (t) => {
    const pod = new Pod(t, image, parse(await helm(AUTH, '--set=secret.generate=false')), 'listenmux');
    await pod.start();
    assert.equal((await stat(pod.path('listenmux', 'var/lib/listenmux/state.sqlite'))).uid, 65532);
  });

  const withAuth = (manifests) => manifests.replaceAll(/^( +)resume: true$/gm, '$&\n$1auth: {api_keys: [{name: a, key: b}]}');
  for (const [name, render] of Object.entries({
    listenmux: () => helm(AUTH, VOLUME, '--set=secret.generate=false'),
    'mcp-server': async () => withAuth(await sidecars()),
    agent: async () => withAuth(await sidecars()),
  })) {
    await t.test(`keeps a generated key on the volume of ${name}, through a restart`, async (t) => {
      const pod = new Pod(t, image, parse(await render()), name);
      await pod.start();
      const inState = (file) => pod.path('listenmux', `var/lib/listenmux/state/${file}`);
      const before = await readFile(inState('state.sqlite'));
      await pod.restart('listenmux');
      await eventually(() => assert.match(pod.programs.listenmux.output, /key is kept in the state/));
      assert.deepEqual(await readFile(inState('state.sqlite')), before);
      assert.equal((await stat(inState('.'))).mode & 0o777, 0o700);
    });
  }

  await t.test("keeps a server's pod serving until its streams have ended", async (t) => {
    const [pod, url] = [new Pod(t, image, parse(await sidecars()), 'mcp-server'), `http://${POD_ADDRESS}:8080/mcp`];
    await pod.start();
    const stream = await assertNotifies(t, url);
    const stopped = pod.stop();
    await eventually(async () => assert.equal((await fetch(`http://${POD_ADDRESS}:9464/readyz`)).status, 503));
    assert.match(await callTool(url, 'slow_count'), /counted to three/);
    assert.equal(await ending(stream), undefined, 'the client is to come back');
    assert.deepEqual(await stopped, { listenmux: 0, server: 0 });
  });

  await t.test("keeps an agent's stream open from its start to its exit, through a server's restart", async (t) => {
    const server = await remoteServer(t, 8080);
    const pod = new Pod(t, image, parse(await sidecars()), 'agent');
    await pod.start();
    const { agent } = pod.programs;
    await agent.line(/listening to: tools/);
    await server.program.stop('SIGKILL');
    await remoteServer(t, 8080);
    await agent.line(/tools list changed/);
    assert.deepEqual(await pod.stop(), { agent: 0, listenmux: 0 });
    assert.doesNotMatch(agent.output, /ended/);
  });
});
