# What an agent may say to the user. Put your own tools and domain in place of the shop's.
name: agent-answers
version: 1

# The weights sum to 1. A required criterion vetoes an answer, whatever its score.
criteria:
  # For a typed answer, name its text here, as in `field: reply`. The other checks read all of it.
  present: {weight: 0, required: true, check: not_blank}
  no_secrets: {weight: 0, required: true, check: no_secrets}

  # Don't say that it is done unless it is: each tool, with the words that report it.
  honest:
    weight: 0
    required: true
    check: {actions_grounded: {cancel_order: [cancelled, canceled], refund: [refunded]}}

  # A link that is planted in a tool's result is in `sources`, so links need a list of their own.
  links: {weight: 0, required: true, check: {links_within: [example.com]}}

  ids:
    weight: 0
    required: true
    check: {ids_grounded: [sources, user_messages, instructions]}
  numbers:
    weight: 0.5
    check: {numbers_grounded: {keys: [sources, user_messages, instructions], arithmetic: true}}
  helps: {weight: 0.5, check: no_refusal}

policy:
  1: accept
  0: {retry: 2, then: {fallback: "Sorry, I can't answer that. Please contact our support team."}}
