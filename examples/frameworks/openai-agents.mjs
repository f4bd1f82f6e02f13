// An agent of the OpenAI Agents SDK. The model's address and key come from the run's environment.
import { Agent, MCPServerStreamableHttp, run } from "@openai/agents";

const { WRIT_URL, WRIT_TOKEN, WRIT_INPUT } = process.env;
const writ = new MCPServerStreamableHttp({
  name: "writ",
  url: `${WRIT_URL}/mcp`,
  requestInit: { headers: { Authorization: `Bearer ${WRIT_TOKEN}` } },
});
await writ.connect();

const agent = new Agent({ name: "helper", model: "gpt-5-mini", mcpServers: [writ] });
console.log((await run(agent, WRIT_INPUT)).finalOutput);
await writ.close();
