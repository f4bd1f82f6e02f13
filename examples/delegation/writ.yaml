version: 1

models:
  "*":                                   # the agents name the model
    api: openai
    url: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
    key: ${OPENAI_API_KEY}

servers:
  shop:
    command: [shop]
    trust: internal
    tools:
      late_orders: {risk: read}

agents:
  lead:
    command: [looper, "You look after late orders. Look them up, get today's date with a command, and have the writer draft the apology."]
    env: {MODEL: "${MODEL:-gpt-5-mini}"}
    models: ["*"]
    tools: [shop_late_orders]
    exec: [{command: "date *", risk: read}]
    spawn: [writer]
    limits: {time: 5m, calls: 30, tokens: 200000}   # the writer's calls count too
  writer:
    command: [looper, "You write short, plain apologies to customers."]
    env: {MODEL: "${MODEL:-gpt-5-mini}"}
    models: ["*"]
