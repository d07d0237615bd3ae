// Lists a server's tools and calls one with the official SDK, and prints the outcome as JSON.
//
// Usage: node mcp-client.mjs TOOLS JSON, where TOOLS is what `tests/external/run` installs into, and
// JSON has `transport`, `url` or `command`, `headers`, and `call`. With `stop`, it cancels the call
// when its input ends, and then stays until it is killed.

import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/runtimes/`);
const { transport, url, command, headers, call, stop } = JSON.parse(process.argv[3]);
const first = (path) => require(`@modelcontextprotocol/sdk/client/${path}.js`);
const options = { requestInit: { headers } };
const name = { name: "test", version: "1" };

const setUps = {
  stdio: () => [
    new (first("index").Client)(name),
    new (first("stdio").StdioClientTransport)({ command: command[0], args: command.slice(1) }),
  ],
  streamable: () => [
    new (first("index").Client)(name),
    new (first("streamableHttp").StreamableHTTPClientTransport)(new URL(url), options),
  ],
  sse: () => [new (first("index").Client)(name), new (first("sse").SSEClientTransport)(new URL(url), options)],
  // The second major version of the SDK, held to the protocol that has no sessions.
  modern: () => {
    const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
    const client = new Client(name, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
    return [client, new StreamableHTTPClientTransport(new URL(url), options)];
  },
};

const [client, channel] = setUps[transport]();
const errors = [];
client.onerror = (error) => errors.push(String(error));
await client.connect(channel);
const { tools } = await client.listTools();
if (stop) {
  const button = new AbortController();
  process.stdin.on("end", () => button.abort()).resume();
  await client.callTool(call, { signal: button.signal }).catch(() => console.log("stopped"));
  // Exiting would close the connection whatever the SDK had done.
  setInterval(() => {}, 1000);
} else {
  const result = await client.callTool(call);
  console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), result, errors }));
  await client.close();
}
