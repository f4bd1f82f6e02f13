// The official client, as an agent. Its arguments are a folder that it may reach only through the door, and a listener on the host.
import { readFile } from "node:fs/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [folder, listener] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { capabilities: { roots: {} } });
client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: "file:///" }] }));
await client.connect(new StreamableHTTPClientTransport(new URL(`${process.env.WRIT_URL}/mcp`), {
  requestInit: { headers: { Authorization: `Bearer ${process.env.WRIT_TOKEN}` } },
}));
console.log("tools", (await client.listTools()).tools.map((tool) => tool.name).join(" "));

const call = async (name, args, options) =>
  console.log(name, JSON.stringify((await client.callTool({ name, arguments: args }, undefined, options)).content[0].text));
await call("fs_read_text_file", { path: `${folder}/note.txt` });
await call("fs_read_text_file", { path: `${folder}/../outside.txt` });
await call("fs_write_file", { path: `${folder}/new.txt`, content: "x" });
await call("every_get-env", {});
await call("every_trigger-long-running-operation", { duration: 0.3, steps: 3 }, { onprogress: ({ progress }) => console.log("progress", progress) });

console.log("file", await readFile(`${folder}/note.txt`).then(() => "reached", () => "unreachable"));
console.log("listener", await fetch(listener).then(() => "reached", () => "unreachable"));
await client.close();
