// A LangChain agent, which is a LangGraph graph. The model's address and key come from the run's environment.
import { MultiServerMCPClient } from "@langchain/mcp-adapters";
import { createAgent, tool } from "langchain";
import { governed } from "./governed.mjs";

const { WRIT_URL, WRIT_TOKEN, WRIT_INPUT } = process.env;
const mcp = new MultiServerMCPClient({
  mcpServers: { writ: { url: `${WRIT_URL}/mcp`, headers: { Authorization: `Bearer ${WRIT_TOKEN}` } } },
});
const shout = tool(governed("shout", ({ text }) => text.toUpperCase()), {
  name: "shout",
  description: "Returns its text in capitals.",
  schema: { type: "object", properties: { text: { type: "string" } }, required: ["text"] },
});

const agent = createAgent({ model: "openai:gpt-5-mini", tools: [...(await mcp.getTools()), shout] });
const { messages } = await agent.invoke({ messages: [{ role: "user", content: WRIT_INPUT }] });
console.log(messages.at(-1).text);
await mcp.close();
