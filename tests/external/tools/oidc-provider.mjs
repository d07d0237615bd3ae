// Runs npm's oidc-provider on a free loopback port, and prints its issuer as JSON.
//
// Usage: node oidc-provider.mjs TOOLS SECRET, where TOOLS is what `tests/external/run` installs into.
// Each line of stdin sets it up anew, with nobody signed in, and is printed back once that is done.
// The line is JSON with `redirect`, and optionally:
//   rotate   sign with a new key, and withdraw the old one
//   claims   change these in each ID token
//   oldKey   sign ID tokens with the withdrawn key
//   down     refuse connections
// Any name signs in, as NAME@example.com in the group `eng`. The address of `unverified` is just that.

import { generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [tools, secret] = process.argv.slice(2);
const { Provider } = createRequire(`${tools}/runtimes/`)("oidc-provider");
const LOGIN_PAGE = `<!doctype html><title>Provider</title><form><label>Account <input name="account"></label>
  <button>Continue</button> <button name="decline" value="1">Decline</button></form>`;

const newKey = () => ({ kid: randomUUID(), ...generateKeyPairSync("rsa", { modulusLength: 2048 }) });
const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

function signAgain(token, changes, { kid, privateKey }) {
  const claims = JSON.parse(Buffer.from(token.split(".")[1], "base64url"));
  const signed = `${encode({ alg: "RS256", kid })}.${encode({ ...claims, ...changes })}`;
  return `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
}

async function logIn(provider, context) {
  const { account: accountId, decline } = context.query;
  if (accountId === undefined) return void (context.body = LOGIN_PAGE);
  const { params } = await provider.interactionDetails(context.req, context.res);
  let result = { error: "access_denied" };
  if (!decline) {
    const grant = new provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    result = { login: { accountId }, consent: { grantId: await grant.save() } };
  }
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}

function handler({ redirect, claims, oldKey }, [key, withdrawn]) {
  const provider = new Provider(issuer, {
    clients: [{ client_id: "console", client_secret: secret, redirect_uris: [redirect] }],
    jwks: { keys: [{ ...key.privateKey.export({ format: "jwk" }), kid: key.kid }] },
    cookies: { keys: [randomUUID()] },
    claims: { email: ["email", "email_verified"], groups: ["groups"] },
    features: { devInteractions: { enabled: false } },
    pkce: { required: () => true },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, email: `${sub}@example.com`, email_verified: sub !== "unverified", groups: ["eng"] }),
    }),
  });
  provider.use(async (context, next) => {
    if (context.path.startsWith("/interaction/")) return logIn(provider, context);
    await next();
    if (context.body?.id_token && (claims || oldKey)) context.body.id_token = signAgain(context.body.id_token, claims, oldKey ? withdrawn : key);
  });
  return provider.callback();
}

let handle;
const keys = [newKey()];
const server = createServer((request, response) => handle(request, response));
await once(server.listen(0, "127.0.0.1"), "listening");
const { port } = server.address();
const issuer = `http://127.0.0.1:${port}`;
console.log(JSON.stringify({ issuer }));

for await (const line of createInterface({ input: process.stdin })) {
  const settings = JSON.parse(line);
  if (settings.rotate) keys.unshift(newKey());
  handle = handler(settings, keys);
  if (settings.down) server.close().closeAllConnections();
  else if (!server.listening) await once(server.listen(port, "127.0.0.1"), "listening");
  console.log(line);
}
server.close();
