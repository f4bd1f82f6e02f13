# npm install
# OPENAI_API_KEY=… writ run langchain --input 'Add 2 and 3, then add 2000 and 3.'
version: 1

roles:
  services: [dana@example.com]   # the owner of the service's key

models:
  "gpt-*": {api: openai, url: "${OPENAI_URL:-https://api.openai.com/v1}", key: "${OPENAI_API_KEY}"}
  "claude-*": {api: anthropic, url: "${ANTHROPIC_URL:-https://api.anthropic.com}", key: "${ANTHROPIC_API_KEY}"}

servers:
  demo:
    command: [node_modules/.bin/mcp-server-everything]
    trust: internal
    tools:
      get-sum: {risk: read}
      echo: {risk: critical}   # so it waits for `writ approve`

tools:   # these run inside the agent
  shout: {risk: write, description: Returns its text in capitals.}

agents:
  langchain: &agent
    command: [node, langchain.mjs]
    models: ["*"]
    tools: [demo_get-sum, demo_echo, shout]
    files: [{operations: [read], paths: ["/workspace/**"]}]
    limits: {time: 10m, tokens: 500000}
  deepagents:
    <<: *agent
    command: [node, deepagents.mjs]
  openai-agents:
    <<: *agent
    command: [node, openai-agents.mjs]
  service:   # service.mjs, which starts a run for each request
    roles: [services]
    models: ["gpt-*"]
    tools: [demo_get-sum, demo_echo]
    limits: {time: 10m, tokens: 500000}

rules:
  - name: small-sums
    tools: [demo_get-sum]
    when: args.a > 1000
    effect: deny
    reason: Large sums are for people.
