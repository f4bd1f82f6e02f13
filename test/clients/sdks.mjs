// Prints what the official SDKs get from each endpoint, streamed and not.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const openai = new OpenAI();
const anthropic = new Anthropic();
const messages = [{ role: "user", content: "hello" }];
const show = (value) => console.log(JSON.stringify(value));

const creators = [
  (more) => openai.chat.completions.create({ model: "gpt-x", messages, ...more }),
  (more) => openai.responses.create({ model: "gpt-x", input: "hello", ...more }),
  (more) => anthropic.messages.create({ model: "claude-x", max_tokens: 100, messages, ...more }),
];
for (const create of creators) {
  show(await create({}));
  for await (const event of await create({ stream: true })) show(event);
}
for await (const event of await creators[0]({ stream: true, stream_options: { include_usage: true } })) show(event);
show(await anthropic.messages.stream({ model: "claude-x", max_tokens: 100, messages }).finalMessage());
show(await anthropic.messages.countTokens({ model: "claude-x", messages }));
show(await openai.embeddings.create({ model: "gpt-x", input: "hello" }));

if (process.argv[2] === "door") {
  const failure = (error) => console.error(error.constructor.name, error.status, error.message);
  for (const sdk of [openai, anthropic]) for await (const model of sdk.models.list()) console.error("listed", model.id);
  await openai.chat.completions.create({ model: "other", messages }).catch(failure);
  await anthropic.messages.create({ model: "other", max_tokens: 1, messages }).catch(failure);
}
