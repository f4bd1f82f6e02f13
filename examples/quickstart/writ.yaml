version: 1

servers:
  shop:
    command: [shop]
    trust: internal
    tools:
      late_orders: {risk: read}
      refund: {risk: critical, owner: payments}

agents:
  helper:
    command: [agent]
    tools: [shop_late_orders, shop_refund]   # shop_delete_customer does not exist for it
    limits: {time: 5m, calls: 20}

rules:
  - name: small-refunds
    tools: [shop_refund]
    when: args.amount > 0 && args.amount <= 20
    effect: allow
  - name: no-large-refunds
    tools: [shop_refund]
    when: args.amount > 500
    effect: deny
    reason: Refunds over 500 are for people.
