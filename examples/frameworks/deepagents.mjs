// A deep agent. Its sub-agents share the run's token, so they stay within its mandate and budget.
import { MultiServerMCPClient } from "@langchain/mcp-adapters";
import { createDeepAgent } from "deepagents";

const { WRIT_URL, WRIT_TOKEN, WRIT_INPUT } = process.env;
const mcp = new MultiServerMCPClient({
  mcpServers: { writ: { url: `${WRIT_URL}/mcp`, headers: { Authorization: `Bearer ${WRIT_TOKEN}` } } },
});

const agent = createDeepAgent({ model: "anthropic:claude-sonnet-4-5", tools: await mcp.getTools() });
const { messages } = await agent.invoke({ messages: [{ role: "user", content: WRIT_INPUT }] });
console.log(messages.at(-1).text);
await mcp.close();
