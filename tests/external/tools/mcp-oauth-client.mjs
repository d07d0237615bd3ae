// Connects the official SDK to a server that asks for OAuth, calls a tool, and prints the outcome as
// JSON. Before that it prints the link that a user must open, as JSON with `link` and `redirect`.
//
// Usage: node mcp-oauth-client.mjs TOOLS VERSION URL CALL, where TOOLS is what `tests/external/run`
// installs into, VERSION is the SDK's major version, and CALL is JSON.

import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const [tools, version, url, call] = process.argv.slice(2);
const require = createRequire(`${tools}/runtimes/`);
const first = (path) => require(`@modelcontextprotocol/sdk/client/${path}.js`);
const { Client, StreamableHTTPClientTransport } =
  version === "1" ? { ...first("index"), ...first("streamableHttp") } : require("@modelcontextprotocol/client");
const options = version === "1" ? {} : { versionNegotiation: { mode: { pin: "2026-07-28" } } };

const server = createServer();
await once(server.listen(0, "127.0.0.1"), "listening");
const redirect = `http://127.0.0.1:${server.address().port}/back`;
const saved = {};
const authProvider = {
  redirectUrl: redirect,
  clientMetadata: { client_name: "Example chat", redirect_uris: [redirect], token_endpoint_auth_method: "none" },
  redirectToAuthorization: (link) => console.log(JSON.stringify({ link, redirect })),
};
for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  authProvider[name] = () => saved[name];
  authProvider[`save${name[0].toUpperCase()}${name.slice(1)}`] = (value) => void (saved[name] = value);
}
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const client = () => new Client({ name: "test", version: "1" }, options);

const refused = transport();
const refusal = await client().connect(refused).then(() => "none", String);
if (!saved.codeVerifier) throw new Error(`OAuth has not begun, and the refusal was ${refusal}`);
const [request, response] = await once(server, "request");
response.setHeader("content-type", "text/html").end("You can go back to the chat.");
const answer = new URL(request.url, redirect).searchParams;
await refused.finishAuth(version === "1" ? answer.get("code") : answer);

// A spoilt access token makes the SDK use its refresh token.
saved.tokens.access_token += "x";
const connected = client();
await connected.connect(transport());
console.log(JSON.stringify({ result: await connected.callTool(JSON.parse(call)) }));
await connected.close();
server.close().closeAllConnections();
