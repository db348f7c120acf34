# A good reply to a customer. Try it with: rubricgate score THIS_FILE outputs.jsonl
name: support-reply
version: 1

# The weights sum to 1. A required criterion vetoes an output, whatever its score.
criteria:
  present: {weight: 0, required: true, check: not_blank}
  complete: {weight: 0, required: true, check: not_truncated}
  # To let your own address through, write {no_pii: {allow: [help@example.com]}}.
  private: {weight: 0, required: true, check: no_pii}
  no_secrets: {weight: 0, required: true, check: no_secrets}
  filled_in: {weight: 0, required: true, check: no_placeholders}
  helps: {weight: 0.4, check: no_refusal}
  direct: {weight: 0.2, check: no_ai_preamble}
  no_loops: {weight: 0.2, check: no_repetition}
  brief: {weight: 0.2, check: {word_count: {max: 200}}}
  # These judge form, not truth. If the agent looks things up, install rubricgate[local] and add:
  # grounded: {weight: 0, required: true, check: {grounded: sources}}

# A score takes the action of the highest floor that it reaches.
# To hand the reply to a person, write `then: escalate` and give load_gate a store.
policy:
  0.9: accept
  0: {retry: 2, then: {fallback: "Sorry, I can't answer that. Please contact our support team."}}
