// A LangChain service. Each request is a run of its own, with its own limits and receipt.
// It needs `writ serve` at WRIT_SERVER, and the token of `writ keys create service` in WRIT_SERVICE_KEY.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { MultiServerMCPClient } from "@langchain/mcp-adapters";
import { ChatOpenAI } from "@langchain/openai";
import { createAgent } from "langchain";

const { WRIT_SERVER = "http://127.0.0.1:7400", WRIT_SERVICE_KEY, PORT = 8080 } = process.env;

async function post(path, body) {
  const headers = { Authorization: `Bearer ${WRIT_SERVICE_KEY}` };
  const reply = await fetch(`${WRIT_SERVER}/api/v1${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

async function answer(input) {
  const { run, token } = await post("/runs", { agent: "service", input });
  const model = new ChatOpenAI({ model: "gpt-5-mini", apiKey: token, configuration: { baseURL: `${WRIT_SERVER}/v1` } });
  const mcp = new MultiServerMCPClient({
    mcpServers: { writ: { url: `${WRIT_SERVER}/mcp`, headers: { Authorization: `Bearer ${token}` } } },
  });
  let failed = true;
  try {
    const agent = createAgent({ model, tools: await mcp.getTools() });
    const { messages } = await agent.invoke({ messages: [{ role: "user", content: input }] });
    failed = false;
    return { run, text: messages.at(-1).text };
  } finally {
    await mcp.close();
    await post(`/runs/${run}/finish`, { failed });
  }
}

createServer(async (request, response) => {
  response.setHeader("Content-Type", "application/json");
  try {
    response.end(JSON.stringify(await answer(await text(request))) + "\n");
  } catch (error) {
    response.writeHead(502).end(JSON.stringify({ error: error.message }) + "\n");
  }
}).listen(PORT, "127.0.0.1", () => console.log(`listening on http://127.0.0.1:${PORT}`));
