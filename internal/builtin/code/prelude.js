// Sets up console and tools, and returns the function that sees a script's promise through.
((names) => {
  const send = globalThis.send, { parse, stringify } = JSON;
  delete globalThis.send;

  // An integer that a number cannot hold is a BigInt here, and keeps every digit both ways.
  const mark = "\u0000bigint:";
  const decode = (text) => parse(
    text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g, (token) =>
      /^-?\d+$/.test(token) && !Number.isSafeInteger(+token) ? stringify(mark + token) : token),
    (_, value) => typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value);
  const encode = (value) => stringify(value, (_, v) => typeof v === "bigint" ? mark + v : v)
    ?.replace(/"\\u0000bigint:(-?\d+)"/g, "$1");

  const show = (value) => {
    if (typeof value !== "object" || value instanceof Error) return String(value);
    try {
      return encode(value instanceof Map || value instanceof Set ? [...value] : value);
    } catch {
      return String(value);
    }
  };
  const log = (...values) => { send(stringify({ print: values.map(show).join(" ") })); };
  globalThis.console = { log, info: log, warn: log, error: log, debug: log };

  const caller = (tool) => (args = {}) => {
    const reply = decode(send(encode({ tool, arguments: args ?? {} }), true));
    if (reply.notice) log(reply.notice);
    if (reply.error) throw new Error(reply.error);
    return reply.answer;
  };
  // Any other name reaches the gate too, which refuses it on the record.
  globalThis.tools = new Proxy(Object.fromEntries(names.map((name) => [name, caller(name)])), {
    get: (granted, name) => granted[name] ?? (typeof name === "string" && name !== "then" && name !== "toJSON" ? caller(name) : undefined),
  });

  return (promise) => {
    let outcome = () => { throw new Error("the script awaits a promise that nothing can settle"); };
    promise.then((result) => result.value).then(
      (value) => { outcome = () => { if (value !== undefined) log(value); }; },
      (error) => { outcome = () => { throw error; }; });
    return () => outcome();
  };
})
