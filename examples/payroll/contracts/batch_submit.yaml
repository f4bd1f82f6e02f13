action_type: payroll_batch_submit
risk_class: high
subject: {tenant_id: tenant_42}
scope: {max_records: 200, environment: production}
permissions: {required_role: payroll_operator}
approval: {required: true, approver_role: payroll_manager}
preconditions: [batch_totals_reconciled, employee_ids_resolved, idempotency_key_present]
execution: {timeout_seconds: 60, retry: 0}
postconditions: [receipt_persisted, ledger_matches_receipt]
recovery: {mode: compensate, tool: payroll_batch_recall, arguments: '{"batch": result.batch}'}
evidence: {retention_days: 365}

bind:
  records: size(args.rows)
  idempotency_key: request_id
  preview: {tool: payroll_batch_preview}
  conditions:
    batch_totals_reconciled: args.total == args.rows.map(r, r.amount).sum()
    employee_ids_resolved: {tool: payroll_resolve, arguments: '{"ids": args.rows.map(r, r.id)}', when: size(answer.missing) == 0}
    ledger_matches_receipt: result.total == args.total
