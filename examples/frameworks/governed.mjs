// governed wraps a tool that runs in this process: it asks writ before, and reports after.
export const governed = (tool, run) => async (args) => {
  const asked = await post("", { tool, arguments: args });
  if (asked.verdict !== "allow") return asked.message;
  let end;
  try {
    end = { outcome: "ok", result: await run(asked.arguments) };
  } catch (error) {
    end = { outcome: "failed", result: String(error) };
  }
  const told = await post(`/${asked.id}`, end);
  if (told.verdict !== "allow") return told.message;
  return asked.notice ? { notice: asked.notice, result: told.result } : told.result;
};

async function post(path, body) {
  const headers = { Authorization: `Bearer ${process.env.WRIT_TOKEN}` };
  const reply = await fetch(`${process.env.WRIT_URL}/v1/actions${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  return reply.json();
}
