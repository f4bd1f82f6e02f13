version: 1

roles:
  payroll_operator: [dana]
  payroll_manager: [lee]
  clerk: [kim]

# One person plays every part in this example, with --as. Real use has identity instead.
approvals: {trust_asserted: true, hold: 10m}   # the agent is a script that would not ask again

scene: {environment: production}

servers:
  payroll:
    command: [payroll-server, ./employees.json]
    trust: internal
    owner: payroll
    tools:
      resolve: {risk: read}
      batch_preview: {risk: read}
      batch_recall: {risk: write}

agents:
  payer:
    roles: [payroll_operator, clerk]
    command: [sh, -c, 'writ call payroll_batch_submit "$WRIT_INPUT"']
    tools: [payroll_batch_submit]
    limits: {calls: 50}

limits:
  - name: monthly-payroll
    tools: [payroll_batch_submit]
    per: tenant
    window: 30d
    sum: args.total
    max: 500000

contracts: [contracts/*.yaml]
