agent: support-triage
version: 1
scale: 1-5
judge: openai:gpt-6.1-sol
criteria:
  routing:
    weight: 0.5
    field: team
    description: Billing handles charges and refunds, shipping deliveries, technical faults and logins.
    1: The team cannot act on any part of the ticket.
    3: The team can act on a side issue, but must pass the main one on.
    5: The team can resolve the main issue.
  priority:
    weight: 0.3
    field: priority
    description: High if money or access is lost now, low if nothing is blocked, otherwise normal.
    1: Low where high is due, or high where low is due.
    3: One step from what is due.
    5: Exactly what is due.
  summary:
    weight: 0.2
    field: summary
    1: States something that the ticket does not, or misses the problem.
    3: Names the problem, but not what the customer wants.
    5: Names the problem and what the customer wants, and adds nothing.
  private: {weight: 0, required: true, check: no_pii}
policy:
  0.8: accept
  0.5: {retry: 1, then: reject}
